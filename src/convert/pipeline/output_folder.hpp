#pragma once

#include <optional>
#include <span>
#include <string>

#include "dtrain/io/folder_lock.hpp"
#include "import_context.hpp"

namespace dtrain::convert {

/// The folder that a dataset is written to. Unfinished work stays in a hidden work folder inside it.
class OutputFolder {
 public:
  static constexpr std::string_view kSkippedName = "skipped-samples.txt";

  /// Changes nothing on disk. Throws InputError if a dataset may not be written to the folder.
  OutputFolder(fs::path folder, std::span<const fs::path> sources, bool force);

  [[nodiscard]] const fs::path& folder() const { return folder_; }
  [[nodiscard]] fs::path work_folder() const { return folder_ / shards::kUnfinishedName; }

  /// Creates the folders. Locks other processes out, unless the folder is `shared` by --part processes.
  void open(bool shared);
  /// Removes the "done" marker that an earlier run of this --part may have left.
  void mark_started(WorkShare part, RandomKey key) const;
  /// Marks this --part as done, and returns whether it was the last. Only one process gets true.
  [[nodiscard]] bool mark_done(WorkShare part, RandomKey key) const;

  /// Moves the shards in from `staged`, replacing any old ones, and writes the manifest.
  void publish(const shards::Manifest& manifest, const fs::path& staged,
               std::span<const std::string> skipped) const;
  /// Marks the dataset as complete, so that only --force replaces it.
  void mark_complete() const;
  [[nodiscard]] int64_t work_bytes() const;
  /// Removes the work folder, and any folders that `open` created and that are still empty.
  void clean_up();

 private:
  [[nodiscard]] fs::path marker_path(WorkShare part, RandomKey key) const;

  fs::path folder_;
  /// The deepest folder on the path to `folder_` that existed before `open`.
  fs::path existing_;
  std::optional<io::FolderLock> lock_;
};

}  // namespace dtrain::convert
