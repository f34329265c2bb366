#pragma once

#include <memory>
#include <string>

#include "dtrain/core/files.hpp"

struct gzFile_s;

namespace dtrain {

/// Reads a file or a pipe from start to end, through gzip if it is gzipped.
class ByteReader {
 public:
  explicit ByteReader(const fs::path& path);

  /// The next `count` bytes; fewer only at the end.
  std::string read(size_t count);

 private:
  fs::path path_;
  std::unique_ptr<gzFile_s, int (*)(gzFile_s*)> file_;
};

}  // namespace dtrain
