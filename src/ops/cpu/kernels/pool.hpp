// BatchNorm, ReLU and a 2×2 max-pool in one pass. No intermediate result is stored: backward recomputes which
// element was the largest in each window.
#pragma once

#include "vector.hpp"

namespace dtrain::ops::cpu::kernels {

/// A 2×2 pooling window for one vector of channels. `best` is its largest element after BatchNorm.
struct Window {
  int64_t at[4];
  int64_t out_at;
  int64_t channel;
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
    for (int64_t x = 0; x + 1 < image.width; x += 2) {
      for (int64_t c = 0; c < image.channels; c += kFloats, out_at += kFloats) {
        const int64_t at = (y * row) + (x * image.channels) + c;
        Window w{.at = {at, at + image.channels, at + row, at + row + image.channels},
                 .out_at = out_at,
                 .channel = c};
        w.winner_x = load(image.x + at);
        w.best = (w.winner_x * load(image.scale + c)) + load(image.shift + c);
#pragma GCC unroll 3
        for (int i = 1; i < 4; ++i) {
          const Vector input = load(image.x + w.at[i]);
          const Vector value = (input * load(image.scale + c)) + load(image.shift + c);
          w.winner = value > w.best ? Integers{} + i : w.winner;
          w.winner_x = value > w.best ? input : w.winner_x;
          w.best = larger(w.best, value);
        }
        action(w);
      }
    }
  }
}

static void pool(const Image& image, float* y) {
  for_windows(image, [&](const Window& w) { store(y + w.out_at, relu(w.best)); });
}

static void pool_sums(const Image& image, const float* grad, const float* mean, float* sums) {
  float* moment_sums = sums + image.channels;
  for (int64_t c = 0; c < 2 * image.channels; c += kFloats) store(sums + c, Vector{});
  for_windows(image, [&](const Window& w) {
    const Vector g = w.best <= 0 ? Vector{} : load(grad + w.out_at);
    store(sums + w.channel, load(sums + w.channel) + g);
    store(moment_sums + w.channel,
          load(moment_sums + w.channel) + (g * (w.winner_x - load(mean + w.channel))));
  });
}

static void pool_backward(const Image& image, const float* grad, const float* slope, const float* offset,
                          float* dx) {
  const float* x = image.x;
  const auto through_moments = [=](int64_t at, int64_t c) {
    return (load(x + at) * load(slope + c)) + load(offset + c);
  };
  // An odd last row or column is in no window, but still gets a gradient through the mean and the variance.
  if (image.height % 2 != 0 || image.width % 2 != 0) {
    for (int64_t at = 0; at < image.height * image.width * image.channels; at += kFloats) {
      store(dx + at, through_moments(at, at % image.channels));
    }
  }
  const float* scale = image.scale;
  for_windows(image, [&](const Window& w) {
    const Vector g = w.best <= 0 ? Vector{} : load(grad + w.out_at) * load(scale + w.channel);
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) {
      store(dx + w.at[i], through_moments(w.at[i], w.channel) + (w.winner == i ? g : Vector{}));
    }
  });
}

}  // namespace dtrain::ops::cpu::kernels
