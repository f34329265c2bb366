#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "dtrain/io/folder_lock.hpp"
#include "import_context.hpp"

namespace dtrain::convert {

/// The folder that a dataset is written to. Unfinished work stays in a hidden work folder inside it.
///
/// A dataset is replaced by renames alone: `set_old_aside`, `move_in`, and then `discard_old`. Before the
/// last of these, `restore_old` undoes the others, also in a later process if this one is killed.
class OutputFolder {
 public:
  static constexpr std::string_view kSkippedName = "skipped-samples.txt";

  /// Changes nothing on disk. `command` identifies the conversion, so that a rerun knows its own leftovers.
  OutputFolder(fs::path folder, std::span<const fs::path> sources, bool force, RandomKey command);

  [[nodiscard]] const fs::path& folder() const { return folder_; }
  [[nodiscard]] fs::path work_folder() const { return folder_ / shards::kUnfinishedName; }

  /// Creates the folders. Locks other processes out, unless the folder is `shared` by --part processes.
  void open(bool shared);
  /// Removes the "done" marker that an earlier run of this --part may have left.
  void mark_started(WorkShare part, RandomKey key) const;
  /// Marks this --part as done, and returns whether it was the last. Only one process gets true.
  [[nodiscard]] bool mark_done(WorkShare part, RandomKey key) const;

  /// Throws InputError if the folder holds a source, or anything else that may not be replaced.
  void check() const;
  /// Whether a process was killed while it replaced the dataset, and left the folder with no manifest.
  [[nodiscard]] bool is_half_replaced() const;
  /// Restores the old dataset if a killed process left this folder half replaced, or left the folder of the
  /// same command's training set so.
  void recover(bool training_set_is_half_replaced = false) const;

  void set_old_aside() const;
  /// Moves in the shards, the manifest and any list of skipped samples that are in the folder `staged`.
  void move_in(const fs::path& staged) const;
  void restore_old() const;
  void discard_old() const;

  [[nodiscard]] int64_t work_bytes() const;
  /// Removes the work files, and any folders that `open` created and that are then empty.
  void clean_up();

 private:
  [[nodiscard]] fs::path marker_path(WorkShare part, RandomKey key) const;
  [[nodiscard]] bool was_written_by_this_command() const;

  fs::path folder_;
  std::vector<fs::path> sources_;
  bool force_;
  std::string command_;
  /// The deepest folder on the path to `folder_` that existed before `open`.
  fs::path existing_;
  std::optional<io::FolderLock> lock_;
};

}  // namespace dtrain::convert
