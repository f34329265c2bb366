#pragma once

#include <c10/core/Event.h>

#include <deque>
#include <optional>
#include <vector>

#include "dtrain/comm/communicator.hpp"
#include "dtrain/telemetry/phases.hpp"

namespace dtrain {

/// Times the phases by events on the compute stream, since the host runs ahead of a GPU. A GPU that stands
/// idle charges that time to the phase that the host is in.
class GpuClock final : public PhaseClock {
 public:
  /// The communicator and the group must outlive it.
  GpuClock(c10::Device gpu, Communicator& communicator, const Group& group);

  void charge(Phase phase) override;
  double skip() override;
  void catch_up(int64_t steps_ahead) override;
  /// Collective.
  PhaseSeconds take_phases() override;

 private:
  struct Mark {
    c10::Event event;
    /// Of the time since the mark before.
    std::optional<Phase> phase;
  };

  void mark(std::optional<Phase> phase);
  void read_next_mark();

  c10::Stream stream_;
  Communicator& communicator_;
  const Group& group_;
  /// The first has been read.
  std::deque<Mark> marks_;
  std::vector<c10::Event> spare_;
  int64_t unread_steps_ = 0;
  PhaseSeconds seconds_{};
  /// For each step, minus the nanoseconds for which its sum held this GPU up.
  std::vector<int64_t> held_up_;
};

}  // namespace dtrain
