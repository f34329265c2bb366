#pragma once

#include <optional>
#include <vector>

#include "dtrain/core/files.hpp"

namespace dtrain {

/// The `checkpoints` folder of a run: numbered files, with latest.h5 and best.h5 as second names for two of
/// them.
class CheckpointStore {
 public:
  explicit CheckpointStore(const fs::path& run_folder) : folder_(run_folder / "checkpoints") {}

  [[nodiscard]] const fs::path& folder() const { return folder_; }
  [[nodiscard]] fs::path path_of(int64_t step) const;
  /// The one to resume from.
  [[nodiscard]] std::optional<fs::path> newest() const;
  /// Once a step's file is written: names the latest and the best, and removes all but the best and the last
  /// `keep`.
  void publish(int64_t step, std::optional<int64_t> best_step, int64_t keep) const;

 private:
  [[nodiscard]] std::vector<int64_t> steps() const;
  void name(int64_t step, const std::string& alias) const;

  fs::path folder_;
};

/// `run` itself if it is a file; else the folder's best checkpoint, or without validation its latest.
fs::path checkpoint_to_use(const fs::path& run);

}  // namespace dtrain
