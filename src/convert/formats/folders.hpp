#pragma once

#include <string>
#include <vector>

#include "dtrain/core/files.hpp"

namespace dtrain {

/// What lies in a folder that has one folder for each class, without what desktops and archivers leave there.
struct ClassFolders {
  struct Entry {
    /// From the root, as "roses/2019/a.jpg".
    std::string name;
    /// Its place in `classes`.
    size_t folder = 0;
  };

  /// Both are in the order of their names' bytes.
  std::vector<std::string> classes;
  std::vector<Entry> files;
  /// The files that lie beside the class folders.
  std::vector<std::string> loose;
};

/// Looks to any depth, and follows links.
ClassFolders list_class_folders(const fs::path& root, int64_t threads);

/// The files at any depth in `root / top`, from `root` and in order, likewise.
std::vector<std::string> files_under(const fs::path& root, const std::string& top);

}  // namespace dtrain
