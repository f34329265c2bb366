#include "dtrain/run/period.hpp"

#include <algorithm>

namespace dtrain {

Period::Period(Span span, const Schedule& schedule)
    : span_(span),
      steps_(std::max(
          span.amount * static_cast<double>(span.unit == Span::Unit::epochs ? schedule.steps_per_epoch() : 1),
          1.0)),
      shift_(span.unit == Span::Unit::epochs ? schedule.handover().epochs_shift : 0) {}

bool Period::due(int64_t step) const {
  return span_.is_time() ? since_.seconds() >= span_.amount : times_by(step) > times_by(step - 1);
}

Eta::Chore Period::chore(int64_t step, int64_t last_step) const {
  if (step >= last_step) return {};
  if (span_.is_time()) return {.remaining = 1, .every_seconds = span_.amount};
  return {.remaining = times_by(last_step - 1) - times_by(step) + 1};
}

// Counts the periods that have ended by `step`. A period may be a fractional number of steps, so that with a
// period of half an epoch, every second one falls exactly on an epoch's end.
int64_t Period::times_by(int64_t step) const {
  return static_cast<int64_t>((static_cast<double>(step + shift_) + 1e-6) / steps_);
}

}  // namespace dtrain
