#pragma once

#include <optional>
#include <vector>

#include "dtrain/shards/manifest.hpp"

namespace dtrain::shards {

/// A dataset's files, sorted by name, and its manifest. Finding them opens no HDF5 file.
struct DatasetFiles {
  fs::path path;
  std::vector<fs::path> files;
  /// The manifest, if the dataset has one. It has an entry for each of `files`, in the same order.
  std::optional<Manifest> manifest;

  /// `path` is a folder of shards, one file, or a glob of files. Throws InputError if there are none, or if
  /// they are not the ones that the manifest lists.
  static DatasetFiles find(const fs::path& path);
  /// The path inside `folder` for a copy of each of `files`. File names are kept, so files that come from
  /// different folders go into different subfolders.
  [[nodiscard]] std::vector<fs::path> paths_of_copies(const fs::path& folder) const;

  [[nodiscard]] bool mixed() const { return manifest && manifest->mixed; }
  [[nodiscard]] FieldMetadata metadata(const std::string& field) const;
};

bool has_shard_extension(const fs::path& path);
/// The files in `folder` that are not hidden and end in .h5 or .hdf5, sorted by name.
std::vector<fs::path> shard_files(const fs::path& folder);
/// Whether a folder is meant as a dataset, or as the one above some, even if they are damaged or unfinished.
bool holds_datasets(const fs::path& folder);

}  // namespace dtrain::shards
