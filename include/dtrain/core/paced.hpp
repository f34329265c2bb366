#pragma once

#include "dtrain/core/files.hpp"
#include "dtrain/core/ticker.hpp"

// Large reads and writes as many short calls, so that a slow disk is not taken for a dead one.
namespace dtrain {

/// A new file that is written in pieces with a pulse for each, and flushed as it grows.
class PacedFile {
 public:
  PacedFile(const fs::path& path, Pulse pulse) : file_(path, File::Mode::replace), pulse_(std::move(pulse)) {}

  void write_at(int64_t offset, std::span<const std::byte> bytes);
  void sync();
  void pulse() const { pulse_(); }

 private:
  File file_;
  Pulse pulse_;
  int64_t unsynced_ = 0;
};

/// Calls `take(offset, bytes)` for each few megabytes of a file, in order.
void read_in_pieces(const fs::path& path,
                    const std::function<void(int64_t, std::span<const std::byte>)>& take);

void copy_in_pieces(const fs::path& from, const fs::path& to, const Pulse& pulse);

}  // namespace dtrain
