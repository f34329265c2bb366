#include "dtrain/core/byte_reader.hpp"

#include <unistd.h>
#include <zlib.h>

#include "dtrain/core/error.hpp"

namespace dtrain {

ByteReader::ByteReader(const fs::path& path) : path_(path), file_(nullptr, gzclose) {
  std::error_code ignored;
  if (fs::is_directory(path, ignored))
    throw InputError("{} is a folder, but a file is needed.", path.string());
  file_.reset(gzopen(path.c_str(), "rb"));
  if (!file_) throw InputError("cannot read {}: {}. Check the path.", path.string(), system_message());
}

std::string ByteReader::read(size_t count) {
  std::string bytes(count, '\0');
  bytes.resize(gzfread(bytes.data(), 1, count, file_.get()));
  int status = Z_OK;
  gzerror(file_.get(), &status);
  if (status == Z_ERRNO) throw Error("cannot read {}: {}.", path_.string(), system_message());
  if (status != Z_OK) {
    throw InputError("{}: its gzip data is damaged or cut short. Copy it again.", path_.string());
  }
  return bytes;
}

}  // namespace dtrain
