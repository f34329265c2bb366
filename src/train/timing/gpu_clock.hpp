#pragma once

#include <c10/core/Event.h>

#include <deque>

#include "dtrain/comm/communicator.hpp"
#include "dtrain/telemetry/phases.hpp"

namespace dtrain::train {

/// Times the phases of a step by CUDA events on the compute stream, because the host runs ahead of a GPU.
/// Time in which the GPU is idle counts towards the phase that the host is in.
class GpuClock final : public telemetry::PhaseClock {
 public:
  /// The communicator and the group must outlive the clock.
  GpuClock(c10::Device gpu, comm::Communicator& communicator, const mpi::Group& group);

  void end_phase(telemetry::Phase phase) override;
  double skip_interval() override;
  void wait_for_device(int64_t steps_ahead) override;
  /// Collective: all ranks must call it.
  telemetry::PhaseSeconds take_phases() override;

 private:
  struct Mark {
    c10::Event event;
    /// The phase to which the time since the previous mark belongs, if any.
    std::optional<telemetry::Phase> phase;
  };

  void mark(std::optional<telemetry::Phase> phase);
  void read_next_mark();

  c10::Stream stream_;
  comm::Communicator& communicator_;
  const mpi::Group& group_;
  /// The first mark has been read already, and is kept as the start of the next interval.
  std::deque<Mark> marks_;
  std::vector<c10::Event> spare_;
  int64_t unread_steps_ = 0;
  telemetry::PhaseSeconds seconds_{};
  /// For each step, the nanoseconds that this GPU spent in the all-reduce, negated so that max finds the min.
  std::vector<int64_t> negated_reduce_ns_;
};

}  // namespace dtrain::train
