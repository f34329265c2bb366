#pragma once

#include "train/checkpointer.hpp"
#include "train/dry_run.hpp"
#include "train/guards.hpp"
#include "train/step_controller.hpp"
#include "train/timing/phase_timer.hpp"
#include "train/validator.hpp"

namespace dtrain::train {

/// The objects that the training loop drives.
struct TrainerParts {
  DataLoader& loader;
  Replica& replica;
  StepController& controller;
  /// Null if the run has no validation set.
  Validator* validator;
  Checkpointer& checkpointer;
  Logger& logger;
  PhaseTimer& timer;
  run::Progress& progress;
  const run::Plan& plan;
  ExecutionMode& execution;
  const mpi::Group& group;
};

/// Trains until the schedule ends or the launch must stop, and returns the reason once the last checkpoint is
/// on disk. Collective: all ranks must call it.
run::StopReason run_training_loop(const TrainerParts& parts);

}  // namespace dtrain::train
