#pragma once

#include "train/control.hpp"
#include "train/dry_run.hpp"
#include "train/guards.hpp"
#include "train/saver.hpp"
#include "train/timing/phase_timer.hpp"
#include "train/validator.hpp"

namespace dtrain {

/// The objects that the training loop drives.
struct TrainerParts {
  Feed& loader;
  Replica& replica;
  Control& controller;
  /// Null if the run has no validation set.
  Validator* validator;
  Saver& checkpointer;
  Reporter& logger;
  Accountant& timer;
  Progress& progress;
  const Plan& plan;
  Execution& execution;
  const Group& group;
};

/// Trains until the schedule ends or the launch must stop, and returns the reason once the last checkpoint is
/// on disk. Collective: all ranks must call it.
Ending run_training_loop(const TrainerParts& parts);

}  // namespace dtrain
