#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <utility>

#include "dtrain/core/units.hpp"

namespace dtrain::telemetry {

/// What a rank spends its time on. The first five phases make up a training step.
enum class Phase : uint8_t {
  data,        ///< agreeing on the next bucket, and waiting for the loader
  compute,     ///< forward and backward
  wait,        ///< waiting for slower ranks
  reduce,      ///< the part of the gradients' all-reduce that does not overlap backward
  update,      ///< the optimizer's step
  validation,  ///< full and quick validations
  saving,      ///< the time that training is blocked by saving checkpoints
  logging,     ///< writing events, looking for findings, and comparing the ranks' weights
  startup,     ///< from the start of the process to the first step
};
inline constexpr std::array kStepPhases = {Phase::data, Phase::compute, Phase::wait, Phase::reduce,
                                           Phase::update};
inline constexpr std::array kPhases = {Phase::data,   Phase::compute, Phase::wait,
                                       Phase::reduce, Phase::update,  Phase::validation,
                                       Phase::saving, Phase::logging, Phase::startup};

const char* name_of(Phase phase);

struct PhaseSeconds {
  std::array<double, kPhases.size()> values{};

  double& operator[](Phase phase) { return values.at(static_cast<size_t>(phase)); }
  double operator[](Phase phase) const { return values.at(static_cast<size_t>(phase)); }
  PhaseSeconds& operator+=(const PhaseSeconds& more);
  [[nodiscard]] double total() const;
  [[nodiscard]] double step_total() const;
};

/// Attributes all the time of a training step to its phases, by the host's clock. A subclass times GPUs.
class PhaseClock {
 public:
  /// A listener is called as each timed interval ends, with the interval's phase and length.
  using Listener = std::function<void(Phase, double seconds)>;

  virtual ~PhaseClock() = default;

  void set_listener(Listener listener) { listener_ = std::move(listener); }
  /// Adds the time since the last `end_phase` or `skip_interval` to `phase`. Each step must end Phase::reduce
  /// once, and then Phase::update once.
  virtual void end_phase(Phase phase);
  /// Moves seconds between phases, for host work of phase `to` that was done in the middle of phase `from`.
  void reassign(double seconds, Phase from, Phase to);
  /// Returns the time since the last `end_phase` or `skip_interval`, and adds it to no phase.
  virtual double skip_interval() { return watch_.lap(); }
  /// Blocks until the host is at most `steps_ahead` steps ahead of the device. A CPU is never behind.
  virtual void wait_for_device(int64_t /*steps_ahead*/) {}
  /// Returns the seconds that were added to any phase since the previous call, and resets that total.
  double take_step_seconds() { return std::exchange(step_, 0); }
  /// Returns each phase's seconds since the previous call, and resets them.
  virtual PhaseSeconds take_phases() { return std::exchange(phases_, {}); }

 private:
  Stopwatch watch_;
  PhaseSeconds phases_;
  double step_ = 0;
  Listener listener_;
};

/// Returns the peak resident memory of this process, in MiB.
double peak_memory_mb();
/// Returns this process's age, which includes loading its shared libraries, or 0 if the system does not say.
double process_seconds();

}  // namespace dtrain::telemetry
