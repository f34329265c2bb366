#include "dtrain/schedule/schedule.hpp"

#include <cmath>
#include <numbers>

#include "dtrain/core/arithmetic.hpp"

namespace dtrain::schedule {
namespace {

constexpr double kDefaultWarmupShare = 0.05;
constexpr int64_t kDefaultCooldownParts = 5;
/// A learning rate that was scaled up needs this many warmup steps, however little data they cover.
constexpr int64_t kMinWarmupSteps = 200;

}  // namespace

LrScaling scale_lr(const ScaleConfig& config, double lr, bool is_sgd, int64_t global_batch) {
  LrScaling scaling{.rule = config.rule, .peak_lr = lr};
  if (scaling.rule == "auto") scaling.rule = is_sgd ? "linear" : "sqrt";
  scaling.batch_ratio =
      static_cast<double>(global_batch) / static_cast<double>(config.reference_batch.value_or(global_batch));
  if (scaling.rule == "linear") scaling.peak_lr *= scaling.batch_ratio;
  if (scaling.rule == "sqrt") scaling.peak_lr *= std::sqrt(scaling.batch_ratio);
  if (is_sgd && scaling.batch_ratio > 1) scaling.warmup_from = 1 / scaling.batch_ratio;
  if (config.max_lr && scaling.peak_lr > *config.max_lr) {
    scaling.warmup_from = std::min(scaling.warmup_from * scaling.peak_lr / *config.max_lr, 1.0);
    scaling.peak_lr = *config.max_lr;
    scaling.capped = true;
  }
  return scaling;
}

Schedule::Schedule(const ScheduleConfig& config, LrScaling scaling, int64_t steps_per_epoch,
                   BatchChange change)
    : config_(config),
      scaling_(std::move(scaling)),
      steps_per_epoch_(steps_per_epoch),
      batch_change_(change),
      total_(in_steps(config.length.value_or(Duration{}))),
      warmup_(choose_warmup()) {
  for (const Duration& milestone : config.milestones) milestones_.push_back(in_steps(milestone));
  if (!milestones_.empty()) return;
  // The default milestones are those of ImageNet recipes: epochs 30, 60 and 80 of 90.
  for (const double ninths : {3, 6, 8}) {
    milestones_.push_back(ceil_steps(static_cast<double>(total_) * ninths / 9));
  }
}

std::vector<int64_t> Schedule::decay_steps() const {
  std::vector<int64_t> steps;
  for (const int64_t milestone : milestones_) {
    if (config_.name == "step" && milestone > shift() && milestone < total_) {
      steps.push_back(milestone - shift());
    }
  }
  std::ranges::sort(steps);
  return steps;
}

std::optional<int64_t> Schedule::last_stable_step() const {
  return config_.name == "wsd" ? std::optional(cooldown_start() - shift()) : std::nullopt;
}

double Schedule::compressed_lr(int64_t step, int64_t steps) const {
  const int64_t whole_warmup = std::min(warmup_, total_);
  const int64_t warmup = std::max(steps * whole_warmup / total_, std::min(whole_warmup, steps / 4));
  const int64_t done = step - 1;
  if (done < warmup) return lr(1 + (done * whole_warmup / warmup));
  return lr(1 + whole_warmup + ((done - warmup) * (total_ - whole_warmup) / (steps - warmup)));
}

double Schedule::lr(int64_t step) const {
  const double scheduled = lr_without_ramp(step);
  const int64_t done = step - 1 - batch_change_.step;
  if (done >= batch_change_.ramp_steps) return scheduled;
  const double part = static_cast<double>(done) / static_cast<double>(batch_change_.ramp_steps);
  return std::min(scheduled, std::lerp(batch_change_.lr, scheduled, part));
}

Schedule Schedule::after_batch_change(const Schedule& before, int64_t step, double growth, int64_t epoch,
                                      int64_t steps_left) const {
  const double steps_done = static_cast<double>(step + before.batch_change_.steps_shift) / growth;
  Schedule next = *this;
  next.batch_change_ = {.step = step,
                        .epochs_shift = ((epoch + 1) * steps_per_epoch_) - steps_left - step,
                        .steps_shift = static_cast<int64_t>(steps_done + 1e-6) - step,
                        .lr = before.lr(step + 1)};
  // The learning rate ramps up but never down: one that suited a larger batch is too high for a smaller one.
  if (growth <= 1 || step == 0) next.batch_change_.lr = 0;
  next.ramp_up(step, before.lr(step + 1));
  return next;
}

Schedule Schedule::after_length_change(const Schedule& before, int64_t step) const {
  Schedule next = *this;
  if (!last_stable_step() || step == 0) return next;
  next.batch_change_.step = step;
  next.batch_change_.lr = before.lr(step + 1);
  next.batch_change_.ramp_steps = 0;
  next.ramp_up(step, next.batch_change_.lr);
  return next;
}

void Schedule::ramp_up(int64_t step, double from) {
  if (step == 0 || lr_without_ramp(step + 1) <= from) return;
  batch_change_.lr = from;
  batch_change_.ramp_steps = std::clamp<int64_t>(ceil_div(total_steps() - step, 4), 0, kMinWarmupSteps);
}

int64_t Schedule::cooldown_start() const {
  const int64_t cooldown =
      config_.cooldown ? in_steps(*config_.cooldown) : ceil_div(total_, kDefaultCooldownParts);
  return std::max(total_ - cooldown, warmup_);
}

int64_t Schedule::shift() const {
  const bool in_epochs = config_.length && config_.length->unit == Duration::Unit::epochs;
  return in_epochs ? batch_change_.epochs_shift : batch_change_.steps_shift;
}

double Schedule::lr_without_ramp(int64_t step) const {
  const int64_t done = step + shift() - 1;
  if (done >= warmup_) return scaling_.peak_lr * curve(done);
  const double from = config_.warmup_from.value_or(scaling_.warmup_from);
  const double top = config_.name == "inverse_sqrt" ? curve(warmup_) : 1;
  const double rising =
      scaling_.peak_lr *
      std::lerp(std::min(from, top), top, static_cast<double>(done) / static_cast<double>(warmup_));
  // A change to a larger batch may lengthen the warmup, but must not lower the learning rate already reached.
  return std::max(rising, std::min(batch_change_.lr, scaling_.peak_lr * top));
}

int64_t Schedule::in_steps(const Duration& span) const {
  return span.unit == Duration::Unit::steps ? ceil_steps(span.amount / scaling_.batch_ratio)
                                            : span.in_steps(steps_per_epoch_);
}

int64_t Schedule::choose_warmup() const {
  const int64_t floor = scaling_.batch_ratio > 1 ? std::min(kMinWarmupSteps, total_ / 4) : 0;
  if (!config_.warmup) {
    return std::max<int64_t>(std::llround(kDefaultWarmupShare * static_cast<double>(total_)), floor);
  }
  const Duration& stated = *config_.warmup;
  if (stated.unit != Duration::Unit::steps) return in_steps(stated);
  return std::max(in_steps(stated), std::min(static_cast<int64_t>(stated.amount), floor));
}

double Schedule::unfloored_warmup() const {
  const double one_reference_step = 1 / scaling_.batch_ratio;
  if (!config_.warmup) {
    const double share = kDefaultWarmupShare * static_cast<double>(total_) / one_reference_step;
    return std::max(std::round(share), 1.0) * one_reference_step;
  }
  const bool is_in_steps = config_.warmup->unit == Duration::Unit::steps;
  const double step_length = is_in_steps ? one_reference_step : static_cast<double>(steps_per_epoch_);
  return std::max(config_.warmup->amount * step_length, one_reference_step);
}

double Schedule::curve(int64_t done) const {
  const double progress =
      static_cast<double>(done - warmup_) / static_cast<double>(std::max<int64_t>(total_ - warmup_, 1));
  if (config_.name == "cosine") {
    return std::lerp(config_.final, 1.0, (1 + std::cos(std::numbers::pi * progress)) / 2);
  }
  if (config_.name == "linear") return std::lerp(1.0, config_.final, progress);
  if (config_.name == "wsd" && done > cooldown_start()) {
    const auto cooldown = static_cast<double>(std::max<int64_t>(total_ - cooldown_start(), 1));
    return std::lerp(1.0, config_.final, static_cast<double>(done - cooldown_start()) / cooldown);
  }
  if (config_.name == "step") {
    return std::pow(config_.decay,
                    std::ranges::count_if(milestones_, [&](int64_t at) { return done >= at; }));
  }
  if (config_.name == "inverse_sqrt") {
    return std::sqrt(std::min(unfloored_warmup() / static_cast<double>(std::max<int64_t>(done, 1)), 1.0));
  }
  return 1;
}

}  // namespace dtrain::schedule
