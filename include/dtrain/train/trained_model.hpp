#pragma once

#include <memory>
#include <string>
#include <vector>

#include "dtrain/config/settings.hpp"
#include "dtrain/train/resume.hpp"

namespace dtrain {

/// A model as a checkpoint has it, for `eval` and `predict`.
struct TrainedModel {
  SavedRun saved;

  /// The config keys that those commands take too, bound to `config`.
  static Keys keys_of(Config& config);
  /// Reads a checkpoint file, or a run folder's best, and lays those of `given` that are config keys over its
  /// config.
  static TrainedModel read(const fs::path& run, const Settings& given);

  /// The task with the checkpoint's weights, in evaluation mode.
  [[nodiscard]] std::unique_ptr<Task> load(c10::Device device) const;
  /// Tells the user, on standard error, which checkpoint this is.
  void announce() const;
};

}  // namespace dtrain
