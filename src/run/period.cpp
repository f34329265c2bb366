#include "dtrain/run/period.hpp"

#include <algorithm>

namespace dtrain::run {

Period::Period(Duration span, const schedule::Schedule& schedule)
    : duration_(span),
      steps_(
          std::max(span.amount * static_cast<double>(counts_epochs() ? schedule.steps_per_epoch() : 1), 1.0)),
      shift_(counts_epochs() ? schedule.batch_change().epochs_shift : 0) {}

bool Period::is_due(int64_t step) const {
  return duration_.is_time() ? since_.seconds() >= duration_.amount
                             : periods_ended_by(step) > periods_ended_by(step - 1);
}

telemetry::Eta::PeriodicCost Period::periodic_cost(int64_t step, int64_t last_step) const {
  if (step >= last_step) return {};
  if (duration_.is_time()) return {.remaining = 1, .every_seconds = duration_.amount};
  return {.remaining = periods_ended_by(last_step - 1) - periods_ended_by(step) + 1};
}

// Counts the periods that have ended by `step`. A period may be a fractional number of steps, so that with a
// period of half an epoch, every second one falls exactly on an epoch's end.
int64_t Period::periods_ended_by(int64_t step) const {
  return static_cast<int64_t>((static_cast<double>(step + shift_) + 1e-6) / steps_);
}

double auto_save_interval(double save_seconds) { return std::clamp(100 * save_seconds, 60.0, 900.0); }

}  // namespace dtrain::run
