#pragma once

#include <filesystem>

namespace dtrain {
namespace fs = std::filesystem;

/// Unlike `fs::exists` and `fs::is_directory`, these two return false for a path that cannot be examined.
inline bool path_exists(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}
inline bool is_folder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

}  // namespace dtrain
