#pragma once

#include "dtrain/inference/trained_model.hpp"
#include "dtrain/run/config/saved_run.hpp"

namespace dtrain::app {

/// A checkpoint, with the command line's keys applied over its config.
struct ChosenCheckpoint {
  run::SavedRun saved;
  /// With --average, the steps of the checkpoints whose mean is the model.
  std::vector<int64_t> averaged;

  [[nodiscard]] inference::TrainedModel model() const;
};

/// The flags of `eval`, `predict` and `export` that choose the weights and say how to run them.
class ModelFlags {
 public:
  /// Returns the flag --average, and the config keys that these commands take.
  config::Keys keys();
  /// Reads a checkpoint file, or a run folder's best, and applies those of `given` that are config keys.
  [[nodiscard]] ChosenCheckpoint read(const fs::path& run, const config::Settings& given) const;
  /// Calls `read` on every rank, and checks that all got the same step. Collective: all ranks must call it.
  [[nodiscard]] ChosenCheckpoint read_together(const fs::path& run, const config::Settings& given,
                                               const mpi::Group& group) const;

 private:
  std::optional<int64_t> average_;
  /// `scratch_` only checks and describes the keys. The config that is used comes from the checkpoint.
  run::Config scratch_;
};

}  // namespace dtrain::app
