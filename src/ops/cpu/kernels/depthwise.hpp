#pragma once

#include "vector.hpp"

namespace dtrain::ops::cpu::kernels {

/// The number of output frames that are summed at once, so that no addition waits for the one before.
constexpr int64_t kFrames = 8;

[[gnu::flatten]] static void depthwise(const DepthwiseInput& t, const float* weights, const float* bias,
                                       float* y) {
  for_vectors(t.channels, [&](auto c) {
    for (int64_t first = 0; first < t.frames; first += kFrames) {
      Vector sums[kFrames];
#pragma GCC unroll 8
      for (Vector& sum : sums) sum = bias == nullptr ? Vector{} : load(bias, c);
      const float* x = t.padded + (first * t.channels);
      for (int64_t k = 0; k < t.taps; ++k, x += t.channels) {
        const Vector weight = load(weights + (k * t.channels), c);
#pragma GCC unroll 8
        for (int64_t i = 0; i < kFrames; ++i) sums[i] += weight * load(x + (i * t.channels), c);
      }
#pragma GCC unroll 8
      for (int64_t i = 0; i < kFrames; ++i) {
        if (first + i < t.frames) store(y + ((first + i) * t.channels), c, sums[i]);
      }
    }
  });
}

}  // namespace dtrain::ops::cpu::kernels
