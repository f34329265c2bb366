#pragma once

#include <map>
#include <optional>
#include <vector>

#include "dtrain/core/background.hpp"
#include "dtrain/io/files.hpp"

namespace dtrain::checkpoint {

/// Which checkpoints a run links to, and which it deletes. It never deletes a file that it does not list.
struct Retention {
  std::optional<int64_t> best;
  std::optional<int64_t> before_cooldown;
  /// For each epoch whose end is kept, its last step.
  std::map<int64_t, int64_t> epochs;
  /// The steps of the checkpoints that the run has saved, and no longer needs.
  std::vector<int64_t> expired;
};

/// The `checkpoints` folder of a run: step-NNNNNNNN.h5 files, and the hard links latest.h5, best.h5,
/// before-cooldown.h5 and epoch-NNNN.h5. Methods call `on_progress` just before each change, and it may throw
/// to prevent the change.
class CheckpointStore {
 public:
  explicit CheckpointStore(const fs::path& run_folder) : folder_(run_folder / "checkpoints") {}

  [[nodiscard]] const fs::path& folder() const { return folder_; }
  [[nodiscard]] fs::path path_of(int64_t step) const;
  /// Returns the steps of the numbered files, in ascending order.
  [[nodiscard]] std::vector<int64_t> steps() const;
  [[nodiscard]] bool is_empty() const { return steps().empty() && aliases().empty(); }

  /// Returns the files that a run could resume from, with the newest first.
  [[nodiscard]] std::vector<fs::path> candidates() const;
  /// Updates the links and deletes the expired checkpoints. Call it once `step`'s file is written.
  void publish(int64_t step, const Retention& retention, const ProgressCallback& on_progress) const;
  /// Renames damaged files so that nothing uses them again, and deletes what killed saves left behind.
  void clean_up(const std::vector<fs::path>& damaged, const ProgressCallback& on_progress) const;

 private:
  [[nodiscard]] std::vector<fs::path> aliases() const;
  void link_as(int64_t step, const std::string& alias, int64_t newest,
               const ProgressCallback& on_progress) const;
  /// Makes sure that the contents of `alias` have another name too, since the alias is about to go. That is
  /// no step beyond the run's `newest`, from which it would resume.
  void preserve(const fs::path& alias, int64_t newest, const ProgressCallback& on_progress) const;

  fs::path folder_;
};

/// Returns `run` if it is a file, and else the folder's best checkpoint, or without validation its latest.
fs::path checkpoint_to_use(const fs::path& run);

}  // namespace dtrain::checkpoint
