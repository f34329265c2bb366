#pragma once

#include <array>
#include <cstdint>

#include "dtrain/core/units.hpp"

namespace dtrain {

enum class Phase : uint8_t {
  data,     ///< agreeing on steps, and waiting for the loader
  compute,  ///< forward and backward
  wait,     ///< waiting for slower ranks
  reduce,   ///< the gradients' all-reduce
  update,   ///< the optimizer
};
constexpr std::array kPhaseNames = {"data", "compute", "wait", "reduce", "update"};
using PhaseSeconds = std::array<double, kPhaseNames.size()>;

/// Gives every moment of the steps to one phase.
class PhaseClock {
 public:
  /// Charges the time since the last call to `phase`.
  void charge(Phase phase);
  /// Leaves the time since the last call out of the steps, and returns it.
  double skip() { return watch_.lap(); }
  /// The seconds charged since the last call of this.
  double take_step();
  /// The seconds of each phase since the last call of this.
  PhaseSeconds take_phases();

 private:
  Stopwatch watch_;
  PhaseSeconds phases_{};
  double step_ = 0;
};

/// The most memory that this process has held.
double peak_memory_mb();

}  // namespace dtrain
