#pragma once

#include <c10/core/Event.h>

#include <deque>
#include <optional>
#include <vector>

#include "dtrain/comm/communicator.hpp"
#include "dtrain/telemetry/phases.hpp"

namespace dtrain {

/// Times the phases of a step by CUDA events on the compute stream, because the host runs ahead of a GPU.
/// Time in which the GPU is idle counts towards the phase that the host is in.
class GpuClock final : public PhaseClock {
 public:
  /// The communicator and the group must outlive the clock.
  GpuClock(c10::Device gpu, Communicator& communicator, const Group& group);

  void charge(Phase phase) override;
  double skip() override;
  void catch_up(int64_t steps_ahead) override;
  /// Collective: all ranks must call it.
  PhaseSeconds take_phases() override;

 private:
  struct Mark {
    c10::Event event;
    /// The phase to which the time since the previous mark belongs, if any.
    std::optional<Phase> phase;
  };

  void mark(std::optional<Phase> phase);
  void read_next_mark();

  c10::Stream stream_;
  Communicator& communicator_;
  const Group& group_;
  /// The first mark has been read already, and is kept as the start of the next interval.
  std::deque<Mark> marks_;
  std::vector<c10::Event> spare_;
  int64_t unread_steps_ = 0;
  PhaseSeconds seconds_{};
  /// For each step, the nanoseconds that this GPU spent in the all-reduce, negated so that max finds the min.
  std::vector<int64_t> held_up_;
};

}  // namespace dtrain
