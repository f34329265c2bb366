#pragma once

#include <fstream>
#include <memory>
#include <string>

#include "dtrain/io/files.hpp"

namespace dtrain::io {

/// Reads a file or a pipe from start to end, through gzip if it is gzipped.
class ByteReader {
 public:
  explicit ByteReader(const fs::path& path);
  ~ByteReader();

  /// Returns the next `count` bytes, or fewer at the end of the file.
  std::string read(size_t count);

 private:
  static constexpr size_t kReadBlock = size_t{1} << 16;
  struct Inflater;

  /// Whether any unread bytes are left. Refills `block_` if it is used up.
  bool has_input();
  size_t inflate_into(std::span<char> out);

  fs::path path_;
  std::ifstream file_;
  std::string block_;
  size_t used_ = 0;
  std::unique_ptr<Inflater> inflater_;
};

}  // namespace dtrain::io
