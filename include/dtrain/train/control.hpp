#pragma once

#include <optional>

#include "dtrain/mpi/world.hpp"
#include "dtrain/schedule/schedule.hpp"
#include "dtrain/telemetry/eta.hpp"
#include "dtrain/train/config.hpp"

namespace dtrain {

/// Something that comes every so many steps, epochs or seconds.
class Period {
 public:
  Period(Span span, int64_t steps_per_epoch);

  /// By this rank's own clock, if it is a time.
  [[nodiscard]] bool due(int64_t step) const;
  void restart() { since_.lap(); }
  /// How often it will come after `step`, with once more at `last_step`.
  [[nodiscard]] Eta::Chore chore(int64_t step, int64_t last_step) const;

 private:
  [[nodiscard]] int64_t times_by(int64_t step) const;

  Span span_;
  double steps_;
  Stopwatch since_;
};

/// What all ranks do after a step.
struct Orders {
  bool log = false;
  bool validate = false;
  bool save = false;
  /// The launch ends with this step; with `stop`, before the run does.
  bool last = false;
  bool stop = false;
};

/// Decides with the other ranks what comes after each step, so that none acts on its own clock.
class Control {
 public:
  /// `launch` has been running since this launch began, from `first_step` steps.
  Control(const Config& config, const Schedule& schedule, int64_t first_step, Stopwatch launch,
          const Group& group);

  /// Whether run.stop_after leaves no room for even one step.
  [[nodiscard]] bool stops_at_once() const { return stop_after_ && stop_after_->amount == 0; }
  /// Collective.
  Orders decide(int64_t step);
  /// Call once the orders are carried out: periods of time count from then.
  void done(const Orders& orders);

  [[nodiscard]] const Period& validating() const { return validating_; }
  [[nodiscard]] const Period& saving() const { return saving_; }

 private:
  [[nodiscard]] bool time_to_stop(int64_t step) const;

  const Group& group_;
  Period logging_;
  Period validating_;
  Period saving_;
  bool has_validation_;
  std::optional<Span> stop_after_;
  Stopwatch launch_;
  int64_t first_step_;
  int64_t last_step_;
  int64_t steps_per_epoch_;
};

}  // namespace dtrain
