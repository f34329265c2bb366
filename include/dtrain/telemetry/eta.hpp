#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>

namespace dtrain::telemetry {

/// Estimates the time to the end of a run: its steps, and the validations and saves among them.
class Eta {
 public:
  /// Work that interrupts training again and again, such as validation or saving a checkpoint.
  struct PeriodicCost {
    /// How many more times the work is due at fixed steps, including once at the end of the run.
    int64_t remaining = 0;
    /// The interval between repeats, if the work is also scheduled by wall time.
    std::optional<double> every_seconds;
    /// How long the work took last time. Until it has run, it is assumed to last `guess_in_steps` steps.
    std::optional<double> seconds;
    double guess_in_steps = 0;
  };

  void add_step(double seconds);
  [[nodiscard]] double seconds_per_step() const { return mean_; }
  [[nodiscard]] double seconds_left(int64_t steps, std::initializer_list<PeriodicCost> costs) const;

 private:
  int64_t steps_ = 0;
  double mean_ = 0;
};

/// Formats a number of samples a second, as in "12,345" or "0.25". A slow rate keeps its fraction.
std::string rate_text(double per_second);

}  // namespace dtrain::telemetry
