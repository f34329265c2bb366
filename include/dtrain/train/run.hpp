#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "dtrain/train/plan.hpp"
#include "dtrain/train/progress.hpp"
#include "dtrain/train/survey.hpp"

namespace dtrain {

/// A run that has passed every check and is ready to train. Nothing of it is on disk yet.
struct Run {
  Config config;
  /// What a new folder is named after, if run.dir is not set.
  std::string name;
  Device device;
  Survey train;
  std::optional<Survey> valid;
  DataSpec spec;
  Plan plan;
  std::unique_ptr<Task> task;
  Progress progress;
  /// The checkpoint to go on from.
  std::optional<fs::path> checkpoint;
  std::vector<Warning> warnings;
};

/// From the arguments of `dtrain train`. Throws SharedError for anything wrong with them, the launch or the
/// data. Collective.
Run prepare_run(std::span<const std::string> arguments, World& world);

}  // namespace dtrain
