#pragma once

#include "dtrain/comm/communicator.hpp"
#include "dtrain/run/plan.hpp"
#include "dtrain/telemetry/time_breakdown.hpp"
#include "train/data_loader.hpp"
#include "train/timing/tracer.hpp"

namespace dtrain::train {

/// Assigns every moment of this rank's launch to one phase, such as start-up, compute or validation.
class PhaseTimer {
 public:
  /// All time so far counts as start-up. `trace` is log.trace, whose file goes in `dir`. The plan, the
  /// communicator and the group must outlive the timer. Collective: all ranks must call it.
  PhaseTimer(const run::Plan& plan, const std::optional<Duration>& trace, fs::path dir,
             const device::Device& device, comm::Communicator& communicator, const mpi::Group& group,
             const Stopwatch& launch);
  PhaseTimer(const PhaseTimer&) = delete;
  PhaseTimer& operator=(const PhaseTimer&) = delete;

  /// Returns the clock that times the phases within a step.
  [[nodiscard]] telemetry::PhaseClock& clock() { return *clock_; }
  void begin_step(const StepInput& step);
  void add_sync_norm_seconds(double seconds) { norm_seconds_ += seconds; }
  /// Assigns the time since the clock's last reading to a phase outside the steps, and returns that time.
  double record(telemetry::Phase phase);

  /// Returns this rank's seconds in each phase of the steps since the last call. Collective.
  telemetry::PhaseSeconds take_step_times();
  /// Returns the seconds since the process began.
  [[nodiscard]] double elapsed() const { return startup_ + since_startup_.seconds(); }
  /// Returns the times of all ranks, up to the last `take_step_times`. Collective.
  [[nodiscard]] telemetry::TimeBreakdown time_breakdown(int64_t step) const;
  /// Adds the last steps to the totals, and writes the trace if it is not written yet. Collective.
  void close();

 private:
  void write_trace();

  const run::Plan& plan_;
  fs::path dir_;
  const mpi::Group& group_;
  std::vector<std::string> hosts_;
  double startup_;
  Stopwatch since_startup_;
  std::unique_ptr<telemetry::PhaseClock> clock_;
  std::optional<Tracer> tracer_;

  telemetry::PhaseSeconds seconds_;
  telemetry::LoaderStats loader_stats_;
  double norm_seconds_ = 0;
  int64_t steps_ = 0;
  int64_t mismatched_steps_ = 0;
  /// Without bucket.agree, for each recent step: this rank's highest bucket, and its lowest one negated.
  std::vector<int64_t> buckets_;
};

}  // namespace dtrain::train
