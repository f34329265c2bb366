#pragma once

#include "dtrain/core/background.hpp"
#include "dtrain/io/files.hpp"

// Large reads and writes are split into blocks, with progress reported after each block, so that the watchdog
// does not mistake a slow disk for a hang.
namespace dtrain::io {

/// Writes a file block by block, calls `on_progress` after each block, and syncs as the file grows.
class BlockWriter {
 public:
  BlockWriter(const fs::path& path, ProgressCallback on_progress, File::Mode mode = File::Mode::replace)
      : file_(path, mode), on_progress_(std::move(on_progress)) {}

  void write_at(int64_t offset, std::span<const std::byte> bytes);
  void sync();
  void report_progress() const { on_progress_(); }

 private:
  File file_;
  ProgressCallback on_progress_;
  int64_t unsynced_ = 0;
};

/// Calls `consume(offset, bytes)` for each block of a few megabytes of a file, in order.
void read_in_blocks(const fs::path& path,
                    const std::function<void(int64_t, std::span<const std::byte>)>& consume);

void copy_in_blocks(const fs::path& from, const fs::path& to, const ProgressCallback& on_progress);

}  // namespace dtrain::io
