#pragma once

#include <unistd.h>

#include <atomic>

#include "dtrain/core/arithmetic.hpp"
#include "dtrain/core/error.hpp"
#include "dtrain/core/files.hpp"

namespace dtrain {

/// A temporary file. It is unlinked at once, so that it disappears however the process ends.
class Spill {
 public:
  explicit Spill(const fs::path& folder)
      : Spill(folder / fmt::format(".spill-{}-{}", host_name(), gettid()), File::Mode::update) {}

  Range put(std::span<const std::byte> bytes) {
    const int64_t begin = size_.fetch_add(std::ssize(bytes));
    file_.write_at(begin, bytes);
    return {.begin = begin, .end = begin + std::ssize(bytes)};
  }

  [[nodiscard]] std::string get(Range range) const {
    std::string bytes(range.size(), '\0');
    file_.read_at(range.begin, std::as_writable_bytes(std::span(bytes)));
    return bytes;
  }

  [[nodiscard]] const File& file() const { return file_; }

 private:
  Spill(const fs::path& path, File::Mode mode) : file_(path, mode) { fs::remove(path); }

  File file_;
  std::atomic<int64_t> size_ = 0;
};

}  // namespace dtrain
