#pragma once

#include "dtrain/mpi/group.hpp"
#include "dtrain/run/period.hpp"
#include "dtrain/run/run_folder.hpp"
#include "dtrain/run/sections.hpp"
#include "dtrain/schedule/schedule.hpp"

namespace dtrain::train {

/// What all ranks do after a step.
struct StepActions {
  bool log = false;
  bool check_replicas = false;
  bool validate = false;
  bool validate_quickly = false;
  bool save = false;
  /// Whether this step ends an epoch whose checkpoint is kept (checkpoint.each_epoch).
  bool keep_epoch = false;
  /// Whether this step is the last before the wsd schedule's cooldown, whose checkpoint is kept too.
  bool keep_before_cooldown = false;
  /// Whether some rank has given up its CUDA graphs, so that all ranks must.
  bool end_graphs = false;
  run::StopReason stop_reason = run::StopReason::none;
};

/// Decides with the other ranks what follows each step, so that no rank acts alone on its clock or a signal.
class StepController {
 public:
  struct Options {
    run::RunConfig run;
    run::CheckpointConfig checkpoint;
    run::ValidConfig valid;
    Duration log_every;
    /// Whether the run has a validation set.
    bool has_validation = false;
    /// Whether to save before the first step, because the run has no checkpoint of its own for its place.
    bool saves_at_once = false;
  };

  /// `launch` started with this launch, which found the run at step `first_step`.
  StepController(const Options& options, const schedule::Schedule& schedule, int64_t first_step,
                 Stopwatch launch, const mpi::Group& group);

  /// Returns what to do before the first step.
  [[nodiscard]] StepActions initial_actions(bool validation_due) const;
  /// Returns the actions that all ranks agree on after `step`. Collective: all ranks must call it.
  StepActions decide(int64_t step, bool graphs_failed);
  /// Restarts the periods that are given in seconds. Call it once the actions have been applied.
  void mark_done(const StepActions& actions);

  /// Says whether this rank has received a stop signal, or is near the job's time limit.
  [[nodiscard]] run::StopReason stop_requested() const;
  /// Sets how early to stop ahead of the time limit: the time for one more step and a save.
  void reserve_seconds(double seconds) { reserve_ = seconds; }

  /// Tells checkpoint.every = auto what a save costs. Only rank 0 knows that, and so only it calls for a
  /// save.
  void set_save_seconds(double seconds);

  [[nodiscard]] const run::Period& validation_period() const { return validating_; }
  [[nodiscard]] const std::optional<run::Period>& quick_validation_period() const { return quick_; }
  [[nodiscard]] const run::Period& save_period() const { return saving_; }

 private:
  [[nodiscard]] bool stop_after_reached(int64_t step) const;

  const mpi::Group& group_;
  Options options_;
  const schedule::Schedule& schedule_;
  run::Period logging_;
  run::Period validating_;
  run::Period saving_;
  run::Period epochs_;
  std::optional<run::Period> replica_checks_;
  std::optional<run::Period> quick_;
  Stopwatch launch_;
  int64_t first_step_;
  /// The reading of `launch_` at which Slurm will end the job, less run.time_margin.
  std::optional<double> deadline_;
  double reserve_ = 0;
};

}  // namespace dtrain::train
