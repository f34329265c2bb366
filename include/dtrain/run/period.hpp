#pragma once

#include "dtrain/core/span.hpp"
#include "dtrain/core/units.hpp"
#include "dtrain/schedule/schedule.hpp"
#include "dtrain/telemetry/eta.hpp"

namespace dtrain {

/// The timing of an action that recurs every so many steps, epochs or seconds, such as a save.
class Period {
 public:
  Period(Span span, const Schedule& schedule);

  /// Whether the action is due at `step`. A period in seconds uses this rank's clock, so ranks may disagree.
  [[nodiscard]] bool due(int64_t step) const;
  void restart() { since_.lap(); }
  /// Says how often the action will recur after `step`, counting a final time at `last_step`.
  [[nodiscard]] Eta::Chore chore(int64_t step, int64_t last_step) const;

 private:
  [[nodiscard]] int64_t times_by(int64_t step) const;

  Span span_;
  double steps_;
  int64_t shift_;
  Stopwatch since_;
};

}  // namespace dtrain
