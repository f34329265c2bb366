#pragma once

#include "dtrain/tasks/configured_task.hpp"

namespace dtrain {

/// A model as a checkpoint has it, for `dtrain eval`, `predict` and `export`.
struct TrainedModel {
  fs::path checkpoint;
  int64_t step = 0;
  /// With --average, the steps of the checkpoints whose mean is the model. The last is `step`.
  std::vector<int64_t> averaged;
  /// Whether to take the moving average of the weights.
  bool uses_ema = false;
  ConfiguredTask task;
  DataSpec data;
  /// How inputs are batched, and how many threads load them.
  BatchConfig batch;
  int64_t workers = 1;

  /// Builds the task with the checkpoint's weights, in evaluation mode.
  [[nodiscard]] std::unique_ptr<Task> load(c10::Device device) const;
  /// Tells the user, on standard error, which checkpoint this is.
  void announce() const;
};

}  // namespace dtrain
