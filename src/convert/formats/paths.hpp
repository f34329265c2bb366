#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "convert/pipeline/warning_counts.hpp"
#include "dtrain/convert/folder_listing.hpp"

namespace dtrain::convert {

/// Whether a file is hidden, or is metadata that an operating system or archiver left, such as Thumbs.db.
bool is_os_metadata(const std::string& name);

/// The names in one folder, sorted by their bytes, without those that `is_os_metadata` accepts.
struct FolderEntries {
  std::vector<std::string> folders;
  std::vector<std::string> files;
};

FolderEntries entries_of(const fs::path& folder);

/// Returns `folder / written` if it exists, or else an existing variant that another system may have written:
/// with backslashes, another Unicode normal form, or another case in the extension.
std::optional<fs::path> find_path_variant(const fs::path& folder, std::string_view written);

/// Returns "train", "val" or "test" for a name of that split, such as "Valid" or "train2017", and else "".
std::string_view split_named(std::string_view name);
/// Returns the name that is `wanted`, or else the one that is another word for that split, or else "". Throws
/// InputError if there are several, as train2014 and train2017 are.
std::string folder_of_split(const std::set<std::string>& names, const std::string& wanted);

/// Finds the files that a manifest names.
class PathResolver {
 public:
  /// `root` is the value of --root. If it is empty, paths are tried beside the manifest and in the current
  /// folder. `usual_folders` are where the format's own tools keep the files, relative to the root or the
  /// manifest.
  explicit PathResolver(fs::path root, std::vector<fs::path> usual_folders = {});

  [[nodiscard]] const fs::path& root() const { return root_; }
  /// Looks only where the path says. `folder` holds the manifest. Any thread may call it. Throws InputError
  /// if two different files match.
  [[nodiscard]] std::optional<fs::path> find_as_written(std::string_view written, const fs::path& folder,
                                                        const std::string& place) const;
  /// Also finds a path from another machine, or a URL, by its longest ending that exists here. Throws
  /// InputError if no file matches, or if two different paths would mean one file.
  fs::path resolve(std::string_view written, const fs::path& folder, const std::string& place,
                   WarningCounts& warnings);

 private:
  [[nodiscard]] std::optional<fs::path> find_by_ending(const std::string& written,
                                                       const fs::path& folder) const;

  fs::path root_;
  std::vector<fs::path> usual_folders_;
  /// The path as it was written, for each file that was found by its ending.
  std::map<fs::path, std::string> found_elsewhere_;
};

}  // namespace dtrain::convert
