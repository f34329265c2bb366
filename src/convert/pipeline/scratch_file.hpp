#pragma once

#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>

#include "dtrain/core/arithmetic.hpp"
#include "dtrain/core/error.hpp"
#include "dtrain/io/files.hpp"

namespace dtrain::convert {

/// A temporary file. It is unlinked at once, so that it disappears however the process ends.
class ScratchFile {
 public:
  explicit ScratchFile(const fs::path& folder)
      : ScratchFile(folder / fmt::format(".spill-{}-{}", io::host_name(), syscall(SYS_gettid)),
                    io::File::Mode::update) {}

  Range append(std::span<const std::byte> bytes) {
    const int64_t begin = size_.fetch_add(std::ssize(bytes));
    file_.write_at(begin, bytes);
    return {.begin = begin, .end = begin + std::ssize(bytes)};
  }

  [[nodiscard]] std::string read(Range range) const {
    std::string bytes(range.size(), '\0');
    file_.read_at(range.begin, std::as_writable_bytes(std::span(bytes)));
    return bytes;
  }

  [[nodiscard]] const io::File& file() const { return file_; }

 private:
  ScratchFile(const fs::path& path, io::File::Mode mode) : file_(path, mode) { fs::remove(path); }

  io::File file_;
  std::atomic<int64_t> size_ = 0;
};

}  // namespace dtrain::convert
