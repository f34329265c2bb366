// Cross-entropy with one block for each row of logits. Forward reads the row once. Backward overwrites it.
#pragma once

#include <cfloat>
#include <cmath>

#include "reduce.cuh"

namespace dtrain::ops::cuda_kernels {

/// How many packs of logits a thread loads before it uses any, so that the loads overlap.
constexpr int kLogitPacks = 4;

using RawLogits = Array<Raw<kPack>, kLogitPacks>;

DTRAIN_DEVICE int logit_column(int first, int k) { return first + (k * block_threads() * kPack); }

DTRAIN_DEVICE RawLogits fetch_logits(const CrossEntropy& a, int first, int end) {
  RawLogits raw;
#pragma unroll
  for (int k = 0; k < kLogitPacks; ++k) {
    const int column = logit_column(first, k);
    raw[k] = fetch<kPack>(a.logits, (block_index() * a.shape.width) + column, column < end);
  }
  return raw;
}

/// A thread's running softmax over its logits: their maximum (`peak`), Σ exp(logit − peak), and their sum.
struct Softmax {
  float peak = -FLT_MAX;
  float weight = 0;
  float total = 0;
};

/// Adds the first `real` logits of a pack to the running softmax. The rest of the pack is padding.
DTRAIN_DEVICE void take_logits(Softmax& softmax, Pack<kPack> logits, int real) {
  if (real >= kPack) {
#pragma unroll
    for (int i = 0; i < kPack; ++i) softmax.total += logits[i];
  } else {
#pragma unroll
    for (int i = 0; i < kPack; ++i) {
      softmax.total += i < real ? logits[i] : 0;
      logits[i] = i < real ? logits[i] : -INFINITY;
    }
  }
  float peak = softmax.peak;
#pragma unroll
  for (int i = 0; i < kPack; ++i) peak = fmaxf(peak, logits[i]);
  float weight = 0;
#pragma unroll
  for (int i = 0; i < kPack; ++i) weight += __expf(logits[i] - peak);
  softmax.weight = (softmax.weight * __expf(softmax.peak - peak)) + weight;
  softmax.peak = peak;
}

static __global__ void __launch_bounds__(kThreads) cross_entropy_kernel(const CrossEntropy a) {
  const int64_t row = block_index();
  const int64_t label = a.labels[row];
  const int classes = static_cast<int>(a.classes);
  if (label == a.ignored || label < 0 || label >= classes) {
    if (thread_index() == 0) a.losses[row] = a.log_sums[row] = label == a.ignored ? 0 : NAN;
    return;
  }
  const Raw<1> labelled = fetch<1>(a.logits, (row * a.shape.width) + label, thread_index() == 0);
  Softmax own;
  for (int first = thread_index() * kPack; first < classes; first = logit_column(first, kLogitPacks)) {
    const RawLogits raw = fetch_logits(a, first, classes);
#pragma unroll
    for (int k = 0; k < kLogitPacks; ++k) {
      const int real = classes - logit_column(first, k);
      if (real > 0) take_logits(own, unpack(raw[k], a.logits.type), real);
    }
  }
  const float peak = across_lanes<Largest>(Pack<1>{{own.peak}}, block_threads(), shared_floats())[0];
  const Pack<2> sums = across_lanes<Sum>(Pack<2>{{own.weight * __expf(own.peak - peak), own.total}},
                                         block_threads(), shared_floats() + kSharedPerValue);
  if (thread_index() != 0) return;
  float wanted = unpack(labelled, a.logits.type)[0];
  if (a.smoothing > 0) wanted += a.smoothing * ((sums[1] / static_cast<float>(classes)) - wanted);
  a.losses[row] = (peak - wanted) + logf(sums[0]);
  a.log_sums[row] = peak + logf(sums[0]);
}

static __global__ void __launch_bounds__(kThreads) cross_entropy_backward_kernel(const CrossEntropy a) {
  const int64_t row = block_index();
  const int width = static_cast<int>(a.shape.width);
  const int real = a.labels[row] == a.ignored ? 0 : static_cast<int>(a.classes);
  const int label = static_cast<int>(a.labels[row]);
  const float log_sum = a.log_sums[row];
  const float upstream = *a.upstream;
  const float even = a.smoothing / static_cast<float>(a.classes);
  const float labelled = even + (1 - a.smoothing);
  for (int first = thread_index() * kPack; first < width; first = logit_column(first, kLogitPacks)) {
    const RawLogits raw = fetch_logits(a, first, real);
#pragma unroll
    for (int k = 0; k < kLogitPacks; ++k) {
      const int column = logit_column(first, k);
      if (column >= width) continue;
      Pack<kPack> pack = unpack(raw[k], a.logits.type);
#pragma unroll
      for (int i = 0; i < kPack; ++i) {
        const float wanted = column + i == label ? labelled : even;
        pack[i] = column + i < real ? (__expf(pack[i] - log_sum) - wanted) * upstream : 0;
      }
      store(a.logits, (row * width) + column, pack);
    }
  }
}

static int logit_threads(const CrossEntropy& a) {
  return kWarp *
         power_of_two(divide_up(a.shape.width, int64_t{kWarp} * kPack * kLogitPacks), kThreads / kWarp);
}

static void cross_entropy(const CrossEntropy& a, Stream stream) {
  launch(cross_entropy_kernel, a.shape.rows, logit_threads(a), 3 * kSharedPerValue, stream, a);
}

static void cross_entropy_backward(const CrossEntropy& a, Stream stream) {
  launch(cross_entropy_backward_kernel, a.shape.rows, logit_threads(a), 0, stream, a);
}

}  // namespace dtrain::ops::cuda_kernels
