#pragma once

#include <cstdint>
#include <optional>

namespace dtrain::schedule {

/// Estimates the gradient noise scale of McCandlish et al. (2018) from how much the lanes' gradients differ
/// within a step. Beyond a batch of that size, a larger batch saves few steps.
struct NoiseScale {
  /// Moving averages whose ratio is the noise scale. Checkpoints store these fields by name.
  double noise = 0;
  double signal = 0;

  /// Adds a step with `lanes` non-empty lanes and `count` samples or tokens in all. `lane_squares` sums each
  /// lane's count × the squared norm of its mean gradient. `grad_norm` is the global mean gradient's norm.
  void add(int64_t lanes, double count, double lane_squares, double grad_norm);
  /// The noise scale in samples or tokens. It is unknown with one lane, or while `signal` is not positive.
  [[nodiscard]] std::optional<double> value() const;
};

}  // namespace dtrain::schedule
