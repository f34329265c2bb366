#pragma once

#include "dtrain/comm/communicator.hpp"
#include "dtrain/run/plan.hpp"
#include "dtrain/telemetry/account.hpp"
#include "train/data_loader.hpp"
#include "train/timing/tracer.hpp"

namespace dtrain {

/// Assigns every moment of this rank's launch to one phase, such as start-up, compute or validation.
class Accountant {
 public:
  /// All time so far counts as start-up. `trace` is log.trace, whose file goes in `dir`. The plan, the
  /// communicator and the group must outlive the timer. Collective: all ranks must call it.
  Accountant(const Plan& plan, const std::optional<Span>& trace, fs::path dir, const device::Device& device,
             Communicator& communicator, const Group& group, const Stopwatch& launch);
  Accountant(const Accountant&) = delete;
  Accountant& operator=(const Accountant&) = delete;

  /// Returns the clock that times the phases within a step.
  [[nodiscard]] PhaseClock& clock() { return *clock_; }
  void begin_step(const StepInput& step);
  void add_norm_seconds(double seconds) { norm_seconds_ += seconds; }
  /// Assigns the time since the clock's last reading to a phase outside the steps, and returns that time.
  double set_aside(Phase phase);

  /// Returns this rank's seconds in each phase of the steps since the last call. Collective.
  PhaseSeconds take_steps();
  /// Returns the seconds since the process began.
  [[nodiscard]] double elapsed() const { return startup_ + since_startup_.seconds(); }
  /// Returns the times of all ranks, up to the last `take_step_times`. Collective.
  [[nodiscard]] Account account(int64_t step) const;
  /// Adds the last steps to the totals, and writes the trace if it is not written yet. Collective.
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
  /// Without bucket.agree, for each recent step: this rank's highest bucket, and its lowest one negated.
  std::vector<int64_t> buckets_;
};

}  // namespace dtrain
