#pragma once

#include <optional>
#include <string>
#include <vector>

#include "dtrain/core/files.hpp"

namespace dtrain {

bool is_there(const fs::path& path);
bool is_folder(const fs::path& path);
/// Hidden files, and what desktops and archivers leave behind.
bool is_litter(const std::string& name);

/// The names in one folder, sorted by their bytes, without those that `is_os_metadata` accepts.
struct FolderEntries {
  std::vector<std::string> folders;
  std::vector<std::string> files;
};

FolderEntries entries_of(const fs::path& folder);

/// The files at any depth in `root / top`, from `root` and in order, likewise.
std::vector<std::string> files_under(const fs::path& root, const std::string& top);

/// The path, or else the one that is there and differs only as paths do between systems: in its backslashes,
/// in how its accents are composed, or in the case of its extension.
std::optional<fs::path> as_spelt_here(const fs::path& folder, std::string_view written);

/// Finds the files that a manifest names.
struct PathFinder {
  /// If it is empty, a path is sought beside the manifest and in the current folder.
  fs::path root;

  void check() const;
  /// `folder` is the manifest's. Throws InputError if there is no such file, or two.
  [[nodiscard]] fs::path find(std::string_view written, const fs::path& folder,
                              const std::string& place) const;
};

}  // namespace dtrain
