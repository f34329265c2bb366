// BatchNorm, ReLU and a 2×2 max-pool in one pass. No intermediate result is stored: backward recomputes which
// element was the largest in each window.
#pragma once

#include "batch_norm.hpp"

namespace dtrain::ops::cpu::kernels {

/// A 2×2 pooling window for one vector of channels. `best` is its largest element after BatchNorm.
struct Window {
  /// The offsets of the window's pixels in the image, and of its pixel in the output.
  int64_t at[4];
  int64_t out_at;
  Vector best;
  /// The index, from 0 to 3, of the first element that equals `best`.
  Integers winner;
  Vector winner_x;
};

template <class Action>
static inline void for_windows(const Image image, Action action) {
  const int64_t row = image.width * image.channels;
  int64_t out_at = 0;
  for (int64_t y = 0; y + 1 < image.height; y += 2) {
    for (int64_t x = 0; x + 1 < image.width; x += 2, out_at += image.channels) {
      const int64_t at = (y * row) + (x * image.channels);
      for_vectors(image.channels, [&](auto c) {
        Window w{.at = {at, at + image.channels, at + row, at + row + image.channels}, .out_at = out_at};
        w.winner_x = load(image.x + at, c);
        // Compare the values without their shift. The compiler may fuse that addition for only some of them,
        // and equal inputs would then no longer tie.
        const Vector scale = load(image.scale, c);
        Vector largest = w.winner_x * scale;
#pragma GCC unroll 3
        for (int i = 1; i < 4; ++i) {
          const Vector input = load(image.x + w.at[i], c);
          const Vector value = input * scale;
          w.winner = value > largest ? Integers{} + i : w.winner;
          w.winner_x = value > largest ? input : w.winner_x;
          largest = larger(largest, value);
        }
        w.best = largest + load(image.shift, c);
        action(w, c);
      });
    }
  }
}

[[gnu::flatten]] static void pool(const Image& image, float* y) {
  for_windows(image, [&](const Window& w, auto c) { store(y + w.out_at, c, relu(w.best)); });
}

[[gnu::flatten]] static void pool_sums(const Image& image, const float* grad, const float* mean,
                                       float* sums) {
  float* moment_sums = sums + image.channels;
  __builtin_memset(sums, 0, 2 * image.channels * sizeof(float));
  for_windows(image, [&](const Window& w, auto c) {
    const Vector g = w.best <= 0 ? Vector{} : load(grad + w.out_at, c);
    store(sums, c, load(sums, c) + g);
    store(moment_sums, c, load(moment_sums, c) + (g * (w.winner_x - load(mean, c))));
  });
}

[[gnu::flatten]] static void pool_backward(const Image& image, const float* grad, const float* slope,
                                           const float* offset, float* dx) {
  const float* x = image.x;
  const auto through_moments = [=](int64_t at, auto c) {
    return (load(x + at, c) * load(slope, c)) + load(offset, c);
  };
  // An odd last row or column is in no window, but still gets a gradient through the mean and the variance.
  if (image.height % 2 != 0 || image.width % 2 != 0) {
    for_channels(image, [&](int64_t at, auto c) { store(dx + at, c, through_moments(at, c)); });
  }
  const float* scale = image.scale;
  for_windows(image, [&](const Window& w, auto c) {
    const Vector g = w.best <= 0 ? Vector{} : load(grad + w.out_at, c) * load(scale, c);
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) {
      store(dx + w.at[i], c, through_moments(w.at[i], c) + (w.winner == i ? g : Vector{}));
    }
  });
}

}  // namespace dtrain::ops::cpu::kernels
