#include "dtrain/train/control.hpp"

#include <algorithm>
#include <array>

namespace dtrain {

Period::Period(Span span, int64_t steps_per_epoch)
    : span_(span),
      steps_(std::max(
          span.unit == Span::Unit::epochs ? span.amount * static_cast<double>(steps_per_epoch) : span.amount,
          1.0)) {}

bool Period::due(int64_t step) const {
  return span_.is_time() ? since_.seconds() >= span_.amount : times_by(step) > times_by(step - 1);
}

Eta::Chore Period::chore(int64_t step, int64_t last_step) const {
  if (step >= last_step) return {};
  if (span_.is_time()) return {.remaining = 1, .every_seconds = span_.amount};
  return {.remaining = times_by(last_step - 1) - times_by(step) + 1};
}

// Not a remainder of whole steps, so that every other half epoch falls on an epoch's end.
int64_t Period::times_by(int64_t step) const {
  return static_cast<int64_t>((static_cast<double>(step) + 1e-6) / steps_);
}

Control::Control(const Config& config, const Schedule& schedule, int64_t first_step, Stopwatch launch,
                 const Group& group)
    : group_(group),
      logging_(config.log.every, schedule.steps_per_epoch()),
      validating_(config.valid.every, schedule.steps_per_epoch()),
      saving_(config.checkpoint.every, schedule.steps_per_epoch()),
      has_validation_(!config.data.valid.empty()),
      stop_after_(config.run.stop_after),
      launch_(launch),
      first_step_(first_step),
      last_step_(schedule.total_steps()),
      steps_per_epoch_(schedule.steps_per_epoch()) {}

Orders Control::decide(int64_t step) {
  std::array<int64_t, 4> wishes{};
  std::ranges::copy(
      std::array{logging_.due(step), validating_.due(step), saving_.due(step), time_to_stop(step)},
      wishes.begin());
  group_.max(wishes);
  const auto [log, validate, save, stop] = wishes;
  const bool last = step == last_step_;
  return {.log = log != 0 || stop != 0 || last,
          .validate = has_validation_ && (validate != 0 || last),
          .save = save != 0 || stop != 0 || last,
          .last = stop != 0 || last,
          .stop = stop != 0 && !last};
}

void Control::done(const Orders& orders) {
  if (orders.log) logging_.restart();
  if (orders.validate) validating_.restart();
  if (orders.save) saving_.restart();
}

bool Control::time_to_stop(int64_t step) const {
  if (!stop_after_) return false;
  if (stop_after_->is_time()) return launch_.seconds() >= stop_after_->amount;
  return step - first_step_ >= stop_after_->in_steps(steps_per_epoch_);
}

}  // namespace dtrain
