#pragma once

#include <cstdint>
#include <optional>

namespace dtrain {

/// The gradient noise scale of McCandlish et al. (2018): the batch beyond which a larger one saves few steps.
/// It comes from how much the lanes of a step disagree.
struct NoiseScale {
  /// Running means, whose ratio is the scale.
  double noise = 0;
  double signal = 0;

  /// A step of `lanes` lanes that were not empty, with `count` samples or tokens in all. `lane_squares` is
  /// the sum of each lane's count times the square of its mean gradient; `grad_norm` is of the global mean.
  void add(int64_t lanes, double count, double lane_squares, double grad_norm);
  /// In samples or tokens. There is none with one lane, or while the noise drowns the signal.
  [[nodiscard]] std::optional<double> value() const;
};

}  // namespace dtrain
