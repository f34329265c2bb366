#pragma once

#include "dtrain/report/run_log.hpp"

namespace dtrain::report {

/// The training loss, with the noise of single steps averaged out.
struct LossCurve {
  struct Window {
    int64_t step = 0;
    double loss = NAN;
    double lr = 0;
  };

  explicit LossCurve(const RunLog& run);

  /// The share of its first value by which the loss has fallen.
  [[nodiscard]] double fall() const { return (first - recent) / std::abs(first); }

  double first = NAN;
  Window lowest;
  Window highest;
  double recent = NAN;
  /// The median change in the loss from one window to the next.
  double noise = NAN;
  /// Whether the loss falls about in proportion to the sum of the learning rates, as it does if they are far
  /// too low. A healthy loss falls fast at first, and then levels off.
  bool is_straight = false;
};

}  // namespace dtrain::report
