#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "dtrain/comm/communicator.hpp"
#include "dtrain/run/plan.hpp"
#include "dtrain/telemetry/account.hpp"
#include "train/data_loader.hpp"
#include "train/timing/tracer.hpp"

namespace dtrain {

/// Gives every moment of this rank's launch to one phase.
class Accountant {
 public:
  /// All time so far is start-up. `trace` is log.trace, whose file goes in `dir`. The plan, the communicator
  /// and the group must outlive it. Collective.
  Accountant(const Plan& plan, const std::optional<Span>& trace, fs::path dir, const device::Device& device,
             Communicator& communicator, const Group& group, const Stopwatch& launch);
  Accountant(const Accountant&) = delete;
  Accountant& operator=(const Accountant&) = delete;

  /// For the phases of a step.
  [[nodiscard]] PhaseClock& clock() { return *clock_; }
  void begin_step(const StepInput& step);
  void add_norm_seconds(double seconds) { norm_seconds_ += seconds; }
  /// Charges the time since the clock's last call to a phase outside the steps, and returns it.
  double set_aside(Phase phase);

  /// This rank's seconds in the steps since the last call. Collective.
  PhaseSeconds take_steps();
  /// Since the process began.
  [[nodiscard]] double elapsed() const { return startup_ + since_startup_.seconds(); }
  /// Of all ranks, up to the last `take_steps`. Collective.
  [[nodiscard]] Account account(int64_t step) const;
  /// Takes in the last steps, and writes the trace if that is still to do. Collective.
  void close();

 private:
  void write_trace();

  const Plan& plan_;
  fs::path dir_;
  const Group& group_;
  std::vector<std::string> hosts_;
  double startup_;
  Stopwatch since_startup_;
  std::unique_ptr<PhaseClock> clock_;
  std::optional<Tracer> tracer_;

  PhaseSeconds seconds_;
  Load load_;
  double norm_seconds_ = 0;
  int64_t steps_ = 0;
  int64_t mismatched_steps_ = 0;
  /// Without bucket.agree: for each step not yet taken in, the highest bucket here, and minus the lowest.
  std::vector<int64_t> buckets_;
};

}  // namespace dtrain
