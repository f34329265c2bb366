#pragma once

#include "dtrain/core/duration.hpp"
#include "dtrain/core/units.hpp"
#include "dtrain/schedule/schedule.hpp"
#include "dtrain/telemetry/eta.hpp"

namespace dtrain::run {

/// The timing of an action that recurs every so many steps, epochs or seconds, such as a save.
class Period {
 public:
  Period(Duration span, const schedule::Schedule& schedule);

  /// Whether the action is due at `step`. A period in seconds uses this rank's clock, so ranks may disagree.
  [[nodiscard]] bool is_due(int64_t step) const;
  void set_seconds(double seconds) { duration_ = Duration::seconds(seconds); }
  void restart() { since_.lap(); }
  /// Says how often the action will recur after `step`, counting a final time at `last_step`.
  [[nodiscard]] telemetry::Eta::PeriodicCost periodic_cost(int64_t step, int64_t last_step) const;

 private:
  [[nodiscard]] bool counts_epochs() const { return duration_.unit == Duration::Unit::epochs; }
  [[nodiscard]] int64_t periods_ended_by(int64_t step) const;

  Duration duration_;
  double steps_;
  int64_t shift_;
  Stopwatch since_;
};

/// The seconds between saves under checkpoint.every = auto: a hundred times what one costs, from 1 to 15 min.
double auto_save_interval(double save_seconds);

}  // namespace dtrain::run
