#include "train/timing/gpu_clock.hpp"

#include <cmath>

#include "dtrain/core/arithmetic.hpp"
#include "dtrain/device/streams.hpp"

namespace dtrain::train {

GpuClock::GpuClock(c10::Device gpu, comm::Communicator& communicator, const mpi::Group& group)
    : stream_(device::compute_stream(gpu)), communicator_(communicator), group_(group) {
  mark(std::nullopt);
}

void GpuClock::end_phase(telemetry::Phase phase) {
  telemetry::PhaseClock::end_phase(phase);
  mark(phase);
  if (phase == telemetry::Phase::update) ++unread_steps_;
}

double GpuClock::skip_interval() {
  mark(std::nullopt);
  return telemetry::PhaseClock::skip_interval();
}

void GpuClock::wait_for_device(int64_t steps_ahead) {
  while (unread_steps_ > steps_ahead) read_next_mark();
  // The trace shows the host's view, in which a wait for its own GPU counts as compute, not as waiting.
  telemetry::PhaseClock::end_phase(telemetry::Phase::compute);
}

telemetry::PhaseSeconds GpuClock::take_phases() {
  while (marks_.size() > 1) read_next_mark();
  // An all-reduce ends on all ranks at once, so its true cost is the time that the last rank to arrive spent
  // in it. Any further time that this rank spent in it was waiting.
  group_.all_reduce_max(negated_reduce_ns_);
  const double own = static_cast<double>(-sum(std::exchange(negated_reduce_ns_, {}))) / 1e9;
  double& reduce = seconds_[telemetry::Phase::reduce];
  seconds_[telemetry::Phase::wait] += std::max(reduce - own, 0.0);
  reduce = own;
  return std::exchange(seconds_, {});
}

void GpuClock::mark(std::optional<telemetry::Phase> phase) {
  // BACKEND_DEFAULT makes a CUDA event that records its time.
  if (spare_.empty()) spare_.emplace_back(stream_.device_type(), c10::EventFlag::BACKEND_DEFAULT);
  marks_.push_back({.event = std::move(spare_.back()), .phase = phase});
  spare_.pop_back();
  marks_.back().event.record(stream_);
}

void GpuClock::read_next_mark() {
  const Mark& next = marks_[1];
  communicator_.wait_until([&] { return next.event.query(); },
                           /*needs_others=*/next.phase == telemetry::Phase::reduce);
  const double seconds = marks_.front().event.elapsedTime(next.event) / 1e3;
  if (next.phase) seconds_[*next.phase] += seconds;
  if (next.phase == telemetry::Phase::reduce) negated_reduce_ns_.push_back(-std::llround(seconds * 1e9));
  if (next.phase == telemetry::Phase::update) --unread_steps_;
  spare_.push_back(std::move(marks_.front().event));
  marks_.pop_front();
}

}  // namespace dtrain::train
