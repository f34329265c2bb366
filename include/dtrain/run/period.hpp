#pragma once

#include "dtrain/core/span.hpp"
#include "dtrain/core/units.hpp"
#include "dtrain/schedule/schedule.hpp"
#include "dtrain/telemetry/eta.hpp"

namespace dtrain {

/// Something that comes every so many steps, epochs or seconds.
class Period {
 public:
  Period(Span span, const Schedule& schedule);

  /// By this rank's own clock, if it is a time.
  [[nodiscard]] bool due(int64_t step) const;
  void restart() { since_.lap(); }
  /// How often it will come after `step`, with once more at `last_step`.
  [[nodiscard]] Eta::Chore chore(int64_t step, int64_t last_step) const;

 private:
  [[nodiscard]] int64_t times_by(int64_t step) const;

  Span span_;
  double steps_;
  int64_t shift_;
  Stopwatch since_;
};

}  // namespace dtrain
