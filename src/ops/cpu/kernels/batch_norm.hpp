// BatchNorm fused with its activation. Forward and backward each make two passes over memory.
#pragma once

#include "activation.hpp"

namespace dtrain::ops::cpu::kernels {

/// The number of rows that are summed in registers. The CPU's prefetcher can follow this many at once.
constexpr int64_t kSummedRows = 16;

/// Centres each block of rows on the mean of the rows before it, so that one pass has little rounding error.
[[gnu::flatten]] static void column_moments(Rows rows, const float* x, float* moments) {
  float* deviations = moments + rows.width;
  for_vectors(rows.width, [&](auto c) {
    store(moments, c, load(x, c));
    store(deviations, c, Vector{});
  });
  for (int64_t first = 1; first < rows.count; first += kSummedRows) {
    const int64_t end = least(first + kSummedRows, rows.count);
    const float share = 1 / static_cast<float>(end);
    for_vectors(rows.width, [&](auto c) {
      const Vector mean = load(moments, c);
      Vector sum{};
      Vector squares{};
      for (int64_t i = first; i < end; ++i) {
        const Vector difference = load(x + (i * rows.width), c) - mean;
        sum += difference;
        squares += difference * difference;
      }
      store(moments, c, mean + (sum * share));
      store(deviations, c, load(deviations, c) + (squares - (sum * share * sum)));
    });
  }
}

/// Calls `action` with each pixel's offset in the image, and with the place of each vector of its channels.
template <class Action>
[[gnu::always_inline]] static inline void for_channels(const Image& image, Action action) {
  for (int64_t at = 0; at < image.height * image.width * image.channels; at += image.channels) {
    for_vectors(image.channels, [&](auto c) { action(at, c); });
  }
}

template <class Place>
static inline Vector scaled(const Image& image, Vector x, Place c) {
  return (x * load(image.scale, c)) + load(image.shift, c);
}

[[gnu::flatten]] static void normalise(Image image, Activation activation, const float* residual, float* y) {
  for_channels(image, [&](int64_t at, auto c) {
    const Vector value = scaled(image, load(image.x + at, c), c);
    store(y + at, c, activated(activation, residual == nullptr ? value : value + load(residual + at, c)));
  });
}

[[gnu::flatten]] static void normalise_sums(Image image, ActivationGradient after, const float* mean,
                                            float* g, float* sums) {
  float* moment_sums = sums + image.channels;
  __builtin_memset(sums, 0, 2 * image.channels * sizeof(float));
  for_channels(image, [&](int64_t at, auto c) {
    const Vector x = load(image.x + at, c);
    const Vector value = after.y == nullptr ? scaled(image, x, c) : load(after.y + at, c);
    const Vector grad = activation_input_grad(after.activation, value, load(after.grad + at, c));
    store(sums, c, load(sums, c) + grad);
    store(moment_sums, c, load(moment_sums, c) + (grad * (x - load(mean, c))));
    store(g + at, c, grad);
  });
}

[[gnu::flatten]] static void normalise_backward(Image image, const float* g, const float* slope,
                                                const float* offset, float* dx) {
  for_channels(image, [&](int64_t at, auto c) {
    const Vector through_moments = (load(image.x + at, c) * load(slope, c)) + load(offset, c);
    store(dx + at, c, (load(g + at, c) * load(image.scale, c)) + through_moments);
  });
}

}  // namespace dtrain::ops::cpu::kernels
