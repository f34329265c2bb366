#include "train/timing/phase_timer.hpp"

#include <algorithm>
#include <cmath>

#include "dtrain/telemetry/console.hpp"
#include "train/timing/gpu_clock.hpp"

namespace dtrain {

Accountant::Accountant(const Plan& plan, const std::optional<Span>& trace, fs::path dir,
                       const device::Device& device, Communicator& communicator, const Group& group,
                       const Stopwatch& launch)
    : plan_(plan),
      dir_(std::move(dir)),
      group_(group),
      hosts_(group.gather(group.activity().host())),
      startup_(std::max(process_seconds(), launch.seconds())),
      clock_(device.is_gpu() ? std::make_unique<GpuClock>(device.torch, communicator, group)
                             : std::make_unique<PhaseClock>()) {
  seconds_[Phase::startup] = startup_;
  if (!trace) return;
  tracer_.emplace(*trace, plan.schedule.steps_per_epoch(), startup_, group);
  clock_->listen([this](Phase phase, double seconds) {
    if (tracer_) tracer_->add(phase, seconds);
  });
}

void Accountant::begin_step(const StepInput& step) {
  ++steps_;
  if (tracer_) tracer_->begin_step(step.plan.position.step, steps_);
  for (const Loading& loading : step.loadings) {
    load_ += loading.load;
    if (tracer_) tracer_->add(loading);
  }
  if (plan_.options.bucket.agree) return;
  const auto [lowest, highest] = std::ranges::minmax_element(step.plan.lanes, {}, &LanePlan::bucket);
  buckets_.insert(buckets_.end(), {highest->bucket, -lowest->bucket});
}

double Accountant::set_aside(Phase phase) {
  const double seconds = clock_->skip();
  seconds_[phase] += seconds;
  if (tracer_) tracer_->add(phase, seconds);
  return seconds;
}

PhaseSeconds Accountant::take_steps() {
  const PhaseSeconds added = clock_->take_phases();
  seconds_ += added;
  group_.max(buckets_);
  for (size_t i = 0; i < buckets_.size(); i += 2) {
    mismatched_steps_ += buckets_[i] != -buckets_[i + 1] ? 1 : 0;
  }
  buckets_.clear();
  if (tracer_ && tracer_->all_are_full()) write_trace();
  return added;
}

void Accountant::close() {
  take_steps();
  write_trace();
  set_aside(Phase::logging);
}

void Accountant::write_trace() {
  if (!tracer_) return;
  try {
    tracer_->write(dir_ / "trace.json", hosts_);
  } catch (const SharedError& error) {
    // A trace that cannot be written must not end the run.
    if (group_.is_root()) {
      Console(Console::Style::lines).warning(fmt::format("there is no trace: {}", message_of(error)));
    }
  }
  tracer_.reset();
}

Account Accountant::account(int64_t step) const {
  constexpr double kMicroseconds = 1e6;
  std::vector<int64_t> local = {std::llround(load_.places), std::llround(load_.filled),
                                std::llround(load_.seconds * kMicroseconds),
                                std::llround(norm_seconds_ * kMicroseconds)};
  for (const double seconds : seconds_.values) local.push_back(std::llround(seconds * kMicroseconds));
  const std::vector<int64_t> all = group_.gather(local);

  Account account{.step = step,
                  .steps = steps_,
                  .same_bucket = 1 - (static_cast<double>(mismatched_steps_) /
                                      static_cast<double>(std::max<int64_t>(steps_, 1)))};
  auto cursor = all.begin();
  const auto next = [&] { return static_cast<double>(*cursor++); };
  for (int rank = 0; rank < group_.size(); ++rank) {
    Account::Rank& one = account.ranks.emplace_back(
        Account::Rank{.host = hosts_[rank],
                      .lanes = share(plan_.lanes, rank, group_.size()).size(),
                      .load = {.places = next(), .filled = next(), .seconds = next() / kMicroseconds},
                      .norm_seconds = next() / kMicroseconds});
    for (double& seconds : one.seconds.values) seconds = next() / kMicroseconds;
  }
  return account;
}

}  // namespace dtrain
