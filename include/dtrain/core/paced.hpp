#pragma once

#include "dtrain/core/files.hpp"
#include "dtrain/core/ticker.hpp"

// Large reads and writes are split into blocks, with progress reported after each block, so that the watchdog
// does not mistake a slow disk for a hang.
namespace dtrain {

/// Writes a new file block by block, calls `on_progress` after each block, and syncs as the file grows.
class PacedFile {
 public:
  PacedFile(const fs::path& path, Pulse on_progress)
      : file_(path, File::Mode::replace), on_progress_(std::move(on_progress)) {}

  void write_at(int64_t offset, std::span<const std::byte> bytes);
  void sync();
  void pulse() const { on_progress_(); }

 private:
  File file_;
  Pulse on_progress_;
  int64_t unsynced_ = 0;
};

/// Calls `consume(offset, bytes)` for each block of a few megabytes of a file, in order.
void read_in_pieces(const fs::path& path,
                    const std::function<void(int64_t, std::span<const std::byte>)>& consume);

void copy_in_pieces(const fs::path& from, const fs::path& to, const Pulse& on_progress);

}  // namespace dtrain
