#pragma once

#include <cmath>

#include "dtrain/core/random.hpp"

namespace dtrain::loader {

/// Draws mixup's blending weight from Beta(alpha, alpha), by Jöhnk's method. The method's powers are kept as
/// logarithms, since they would underflow for a small alpha.
inline float mixup_lambda(double alpha, RandomKey key) {
  for (RandomGenerator random(key);;) {
    const double x = std::log1p(-random.uniform()) / alpha;
    const double y = std::log1p(-random.uniform()) / alpha;
    if (std::exp(x) + std::exp(y) <= 1) return static_cast<float>(1 / (1 + std::exp(y - x)));
  }
}

}  // namespace dtrain::loader
