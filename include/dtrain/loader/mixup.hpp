#pragma once

#include <cmath>

#include "dtrain/core/random.hpp"
#include "dtrain/images/image.hpp"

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

/// Draws CutMix's patch as torchvision does. It has the image's aspect ratio and a share of its area from
/// Beta(alpha, alpha), is centred on any pixel, and is then cut off at the image's edges. It may be empty.
inline images::Region cutmix_patch(double alpha, images::Size image, RandomKey key) {
  const double reach = std::sqrt(1.0 - mixup_lambda(alpha, key.with("area"))) / 2;
  RandomGenerator random(key);
  const auto draw_range = [&](int64_t extent) {
    const int64_t centre = random.below(extent);
    const auto half = static_cast<int64_t>(reach * static_cast<double>(extent));
    return std::pair(std::max<int64_t>(centre - half, 0), std::min(centre + half, extent));
  };
  const auto [left, right] = draw_range(image.width);
  const auto [top, bottom] = draw_range(image.height);
  return {.left = left, .top = top, .size = {.width = right - left, .height = bottom - top}};
}

}  // namespace dtrain::loader
