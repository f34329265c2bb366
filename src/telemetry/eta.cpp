#include "dtrain/telemetry/eta.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "dtrain/core/units.hpp"

namespace dtrain::telemetry {

void Eta::add_step(double seconds) {
  // The first steps include memory allocation and kernel selection, so the mean step time leaves them out.
  constexpr int64_t kSlowFirstSteps = 3;
  // The mean step time covers about this many steps: enough to average over buckets, few enough to adapt.
  constexpr int64_t kAveragedSteps = 1000;
  ++steps_;
  mean_ += (seconds - mean_) /
           static_cast<double>(std::clamp<int64_t>(steps_ - kSlowFirstSteps, 1, kAveragedSteps));
}

double Eta::seconds_left(int64_t steps, std::initializer_list<PeriodicCost> costs) const {
  const double training = static_cast<double>(steps) * mean_;
  double total = training;
  for (const PeriodicCost& cost : costs) {
    auto times = static_cast<double>(cost.remaining);
    if (cost.every_seconds) {
      times += std::min(std::floor(training / *cost.every_seconds), static_cast<double>(steps));
    }
    total += times * cost.seconds.value_or(cost.guess_in_steps * mean_);
  }
  return total;
}

std::string rate_text(double per_second) {
  return per_second < 10 ? fmt::format("{:.2g}", per_second) : with_commas(std::llround(per_second));
}

}  // namespace dtrain::telemetry
