// BatchNorm fused with its activation. Forward and backward each make two passes over memory.
#pragma once

#include "activation.hpp"

namespace dtrain::ops::cpu::kernels {

/// The number of rows that are summed in registers. The CPU's prefetcher can follow this many at once.
constexpr int64_t kSummedRows = 16;

/// Centres each block of rows on the mean of the rows before it, so that one pass has little rounding error.
static void column_moments(Rows rows, const float* x, float* moments) {
  float* deviations = moments + rows.width;
  for (int64_t c = 0; c < rows.width; c += kFloats) {
    store(moments + c, load(x + c));
    store(deviations + c, Vector{});
  }
  for (int64_t first = 1; first < rows.count; first += kSummedRows) {
    const int64_t end = least(first + kSummedRows, rows.count);
    const float share = 1 / static_cast<float>(end);
    for (int64_t c = 0; c < rows.width; c += kFloats) {
      const Vector mean = load(moments + c);
      Vector sum{};
      Vector squares{};
      for (int64_t i = first; i < end; ++i) {
        const Vector difference = load(x + (i * rows.width) + c) - mean;
        sum += difference;
        squares += difference * difference;
      }
      store(moments + c, mean + (sum * share));
      store(deviations + c, load(deviations + c) + (squares - (sum * share * sum)));
    }
  }
}

static inline Vector scaled(const Image& image, int64_t at, int64_t channel) {
  return (load(image.x + at) * load(image.scale + channel)) + load(image.shift + channel);
}

static void normalise(Image image, Activation activation, const float* residual, float* y) {
  for (int64_t at = 0; at < image.height * image.width * image.channels;) {
    for (int64_t c = 0; c < image.channels; c += kFloats, at += kFloats) {
      const Vector value = scaled(image, at, c);
      store(y + at, activated(activation, residual == nullptr ? value : value + load(residual + at)));
    }
  }
}

static void normalise_sums(Image image, ActivationGradient after, const float* mean, float* g, float* sums) {
  float* moment_sums = sums + image.channels;
  for (int64_t c = 0; c < 2 * image.channels; c += kFloats) store(sums + c, Vector{});
  for (int64_t at = 0; at < image.height * image.width * image.channels;) {
    for (int64_t c = 0; c < image.channels; c += kFloats, at += kFloats) {
      const Vector value = after.y == nullptr ? scaled(image, at, c) : load(after.y + at);
      const Vector grad = activation_input_grad(after.activation, value, load(after.grad + at));
      store(sums + c, load(sums + c) + grad);
      store(moment_sums + c, load(moment_sums + c) + (grad * (load(image.x + at) - load(mean + c))));
      store(g + at, grad);
    }
  }
}

static void normalise_backward(Image image, const float* g, const float* slope, const float* offset,
                               float* dx) {
  for (int64_t at = 0; at < image.height * image.width * image.channels;) {
    for (int64_t c = 0; c < image.channels; c += kFloats, at += kFloats) {
      const Vector through_moments = (load(image.x + at) * load(slope + c)) + load(offset + c);
      store(dx + at, (load(g + at) * load(image.scale + c)) + through_moments);
    }
  }
}

}  // namespace dtrain::ops::cpu::kernels
