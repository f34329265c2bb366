#pragma once

#include <optional>

#include "dtrain/mpi/group.hpp"
#include "dtrain/run/period.hpp"
#include "dtrain/run/run_folder.hpp"
#include "dtrain/run/sections.hpp"
#include "dtrain/schedule/schedule.hpp"
#include "dtrain/telemetry/eta.hpp"

namespace dtrain {

/// What all ranks do after a step.
struct Orders {
  bool log = false;
  bool check_replicas = false;
  bool validate = false;
  bool validate_quickly = false;
  bool save = false;
  /// The checkpoint is an epoch's last, and is to be kept.
  bool keep = false;
  /// A rank has given up its CUDA graphs.
  bool end_graphs = false;
  Ending ending = Ending::none;
};

/// Decides with the other ranks what comes after each step, so that none acts on its own clock or signal.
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

  /// `launch` has been running since this launch began, from `first_step` steps.
  Control(const Options& options, const Schedule& schedule, int64_t first_step, Stopwatch launch,
          const Group& group);

  /// What is to be done before the first step.
  [[nodiscard]] Orders first_orders(bool validation_due) const;
  /// Collective.
  Orders decide(int64_t step, bool graphs_failed);
  /// Call once the orders are carried out: periods of time count from then.
  void done(const Orders& orders);

  /// Whether, and why, this rank alone would stop at once.
  [[nodiscard]] Ending emergency() const;
  /// Keeps this much in hand before the time limit: what one more step and a save will take.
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
  /// When Slurm will end the job, less the margin, by `launch_`.
  std::optional<double> deadline_;
  double reserve_ = 0;
};

}  // namespace dtrain
