#pragma once

#include <optional>
#include <string>
#include <vector>

#include "dtrain/io/files.hpp"

namespace dtrain::convert {

/// Whether a file is hidden, or is metadata that an operating system or archiver left, such as Thumbs.db.
bool is_os_metadata(const std::string& name);

/// The names in one folder, sorted by their bytes, without those that `is_os_metadata` accepts.
struct FolderEntries {
  std::vector<std::string> folders;
  std::vector<std::string> files;
};

FolderEntries entries_of(const fs::path& folder);

/// Lists the files at any depth in `root / top`, as sorted paths from `root`. Follows symbolic links.
std::vector<std::string> files_under(const fs::path& root, const std::string& top);

/// Returns `folder / written` if it exists, or else an existing variant that another system may have written:
/// with backslashes, another Unicode normal form, or another case in the extension.
std::optional<fs::path> find_path_variant(const fs::path& folder, std::string_view written);

/// Finds the files that a manifest names.
struct PathResolver {
  /// The value of --root. If it is empty, paths are tried beside the manifest and in the current folder.
  fs::path root;

  void check() const;
  /// `folder` holds the manifest. Throws InputError if no file matches, or if two different files do.
  [[nodiscard]] fs::path resolve(std::string_view written, const fs::path& folder,
                                 const std::string& place) const;
};

}  // namespace dtrain::convert
