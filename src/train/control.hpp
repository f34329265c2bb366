#pragma once

#include "dtrain/mpi/group.hpp"
#include "dtrain/run/period.hpp"
#include "dtrain/run/run_folder.hpp"
#include "dtrain/run/sections.hpp"
#include "dtrain/schedule/schedule.hpp"

namespace dtrain {

/// What all ranks do after a step.
struct Orders {
  bool log = false;
  bool check_replicas = false;
  bool validate = false;
  bool validate_quickly = false;
  bool save = false;
  /// Whether this step ends an epoch whose checkpoint is kept (checkpoint.each_epoch).
  bool keep = false;
  /// Whether some rank has given up its CUDA graphs, so that all ranks must.
  bool end_graphs = false;
  Ending ending = Ending::none;
};

/// Decides with the other ranks what follows each step, so that no rank acts alone on its clock or a signal.
class Control {
 public:
  struct Options {
    RunConfig run;
    CheckpointConfig checkpoint;
    ValidConfig valid;
    Span log_every;
    /// Whether the run has a validation set.
    bool validates = false;
  };

  /// `launch` started with this launch, which found the run at step `first_step`.
  Control(const Options& options, const Schedule& schedule, int64_t first_step, Stopwatch launch,
          const Group& group);

  /// Returns what to do before the first step.
  [[nodiscard]] Orders first_orders(bool validation_due) const;
  /// Returns the actions that all ranks agree on after `step`. Collective: all ranks must call it.
  Orders decide(int64_t step, bool graphs_failed);
  /// Restarts the periods that are given in seconds. Call it once the actions have been applied.
  void done(const Orders& actions);

  /// Says whether this rank has received a stop signal, or is near the job's time limit.
  [[nodiscard]] Ending emergency() const;
  /// Sets how early to stop ahead of the time limit: the time for one more step and a save.
  void reserve(double seconds) { reserve_ = seconds; }

  [[nodiscard]] const Period& validating() const { return validating_; }
  [[nodiscard]] const std::optional<Period>& validating_quickly() const { return quick_; }
  [[nodiscard]] const Period& saving() const { return saving_; }

 private:
  [[nodiscard]] bool stop_after_reached(int64_t step) const;

  const Group& group_;
  Options options_;
  const Schedule& schedule_;
  Period logging_;
  Period validating_;
  Period saving_;
  Period epochs_;
  std::optional<Period> checking_;
  std::optional<Period> quick_;
  Stopwatch launch_;
  int64_t first_step_;
  /// The reading of `launch_` at which Slurm will end the job, less run.time_margin.
  std::optional<double> deadline_;
  double reserve_ = 0;
};

}  // namespace dtrain
