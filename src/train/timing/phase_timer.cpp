#include "train/timing/phase_timer.hpp"

#include "dtrain/telemetry/console.hpp"
#include "train/timing/gpu_clock.hpp"

namespace dtrain::train {

PhaseTimer::PhaseTimer(const run::Plan& plan, const std::optional<Duration>& trace, fs::path dir,
                       const device::Device& device, comm::Communicator& communicator,
                       const mpi::Group& group, const Stopwatch& launch)
    : plan_(plan),
      dir_(std::move(dir)),
      group_(group),
      hosts_(group.all_gather(group.rank_status().host())),
      startup_(std::max(telemetry::process_seconds(), launch.seconds())),
      clock_(device.is_gpu() ? std::make_unique<GpuClock>(device.torch, communicator, group)
                             : std::make_unique<telemetry::PhaseClock>()) {
  seconds_[telemetry::Phase::startup] = startup_;
  if (!trace) return;
  tracer_.emplace(*trace, plan.schedule.steps_per_epoch(), startup_, group);
  clock_->set_listener([this](telemetry::Phase phase, double seconds) {
    if (tracer_) tracer_->add(phase, seconds);
  });
}

void PhaseTimer::begin_step(const StepInput& step) {
  ++steps_;
  if (tracer_) tracer_->begin_step(step.plan.position.step, steps_);
  for (const BatchTiming& loading : step.timings) {
    loader_stats_ += loading.stats;
    if (tracer_) tracer_->add(loading);
  }
  if (plan_.options.bucket.agree) return;
  const auto [lowest, highest] =
      std::ranges::minmax_element(step.plan.lanes, {}, &sampling::LanePlan::bucket);
  buckets_.insert(buckets_.end(), {highest->bucket, -lowest->bucket});
}

double PhaseTimer::record(telemetry::Phase phase) {
  const double seconds = clock_->skip_interval();
  seconds_[phase] += seconds;
  if (tracer_) tracer_->add(phase, seconds);
  return seconds;
}

telemetry::PhaseSeconds PhaseTimer::take_step_times() {
  const telemetry::PhaseSeconds added = clock_->take_phases();
  seconds_ += added;
  group_.all_reduce_max(buckets_);
  for (size_t i = 0; i < buckets_.size(); i += 2) {
    mismatched_steps_ += buckets_[i] != -buckets_[i + 1] ? 1 : 0;
  }
  buckets_.clear();
  if (tracer_ && tracer_->all_are_full()) write_trace();
  return added;
}

void PhaseTimer::close() {
  take_step_times();
  write_trace();
  record(telemetry::Phase::logging);
}

void PhaseTimer::write_trace() {
  if (!tracer_) return;
  try {
    tracer_->write(dir_ / "trace.json", hosts_);
  } catch (const mpi::SharedError& error) {
    // A trace that cannot be written must not end the run.
    if (group_.is_root()) {
      telemetry::Console(telemetry::Console::Style::lines)
          .warning(fmt::format("there is no trace: {}", message_of(error)));
    }
  }
  tracer_.reset();
}

telemetry::TimeBreakdown PhaseTimer::time_breakdown(int64_t step) const {
  constexpr double kMicroseconds = 1e6;
  std::vector<int64_t> local = {
      std::llround(loader_stats_.padded_tokens), std::llround(loader_stats_.real_tokens),
      std::llround(loader_stats_.seconds * kMicroseconds), std::llround(norm_seconds_ * kMicroseconds)};
  for (const double seconds : seconds_.values) local.push_back(std::llround(seconds * kMicroseconds));
  const std::vector<int64_t> all = group_.all_gather(local);

  telemetry::TimeBreakdown breakdown{.step = step,
                                     .steps = steps_,
                                     .same_bucket = 1 - (static_cast<double>(mismatched_steps_) /
                                                         static_cast<double>(std::max<int64_t>(steps_, 1)))};
  auto cursor = all.begin();
  const auto next = [&] { return static_cast<double>(*cursor++); };
  for (int rank = 0; rank < group_.size(); ++rank) {
    telemetry::TimeBreakdown::Rank& one = breakdown.ranks.emplace_back(telemetry::TimeBreakdown::Rank{
        .host = hosts_[rank],
        .lanes = split_range(plan_.lanes, rank, group_.size()).size(),
        .loader = {.padded_tokens = next(), .real_tokens = next(), .seconds = next() / kMicroseconds},
        .sync_norm_seconds = next() / kMicroseconds});
    for (double& seconds : one.seconds.values) seconds = next() / kMicroseconds;
  }
  return breakdown;
}

}  // namespace dtrain::train
