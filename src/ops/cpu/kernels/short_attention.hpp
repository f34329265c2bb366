// Attention over short sequences, whose whole matrix of attention weights is small enough to keep for
// backward. It needs fewer transposes and multiplies than attention in blocks.
#pragma once

#include "elementwise.hpp"
#include "multiply.hpp"
#include "transpose.hpp"

namespace dtrain::ops::cpu::kernels {

/// Computes out[queries, padded keys] = a[queries, size] × transpose(b[keys, size]).
static inline void times_keys_transposed(const Head& h, ConstMatrix a, ConstMatrix b, float* out) {
  const int64_t padded_keys = h.kept.row_stride;
  transpose_strided<true>({.count = h.real_keys, .width = h.size}, b, {h.scratch, padded_keys});
  multiply_band({.m = h.queries,
                 .n = in_whole_vectors(h.real_keys),
                 .k = h.size,
                 .a = {a.values, a.row_stride},
                 .b = {h.scratch, padded_keys},
                 .c = {out, padded_keys}});
}

/// Computes out[queries, size] = weights[queries, keys] × b[keys, size].
static inline void weighted_sum_over_keys(const Head& h, const float* weights, ConstMatrix b,
                                          MutableMatrix out) {
  multiply_band({.m = h.queries,
                 .n = h.size,
                 .k = h.real_keys,
                 .a = {weights, h.kept.row_stride},
                 .b = {b.values, b.row_stride},
                 .c = out});
}

/// Computes out[keys, size] = transpose(weights[queries, keys]) × b[queries, size].
static inline void weighted_sum_over_queries(const Head& h, const float* weights, ConstMatrix b,
                                             MutableMatrix out) {
  multiply_band({.m = h.real_keys,
                 .n = h.size,
                 .k = h.queries,
                 .a = {weights, 1, h.kept.row_stride},
                 .b = {b.values, b.row_stride},
                 .c = out});
  for (int64_t i = h.real_keys; i < h.keys; ++i) __builtin_memset(row_of(out, i), 0, h.size * sizeof(float));
}

/// Multiplies a matrix like the weights by their dropout mask, and returns `out`. With no dropout, returns
/// `in`.
static inline const float* dropped(const Head& h, const float* in, float* out) {
  if (h.dropout.threshold == 0) return in;
  const HashedMask mask = h.dropout;
  for (int64_t i = 0; i < h.queries; ++i) {
    Unsigned index = __builtin_bit_cast(Unsigned, indices()) +
                     static_cast<uint32_t>(h.first_weight + (i * h.weights_per_query));
    const int64_t row = i * h.kept.row_stride;
    for (int64_t j = row; j < row + h.real_keys; j += kFloats, index += kFloats) {
      store(out + j, load(in + j) * mask_at(mask, index));
    }
  }
  return out;
}

static inline void softmax(float* row, int64_t width, int64_t visible, float scale) {
  const Vector hidden = splat(-__builtin_inff());
  Vector peak = hidden;
  for (int64_t j = 0; j < width; j += kFloats) {
    const Vector score = indices() < static_cast<int32_t>(visible - j) ? load(row + j) * scale : hidden;
    peak = score > peak ? score : peak;
    store(row + j, score);
  }
  peak = largest(peak);
  Vector sum{};
  for (int64_t j = 0; j < width; j += kFloats) {
    const Vector weight = exp_of_negative(load(row + j) - peak);
    sum += weight;
    store(row + j, weight);
  }
  const Vector share = 1.0F / total(sum);
  for (int64_t j = 0; j < width; j += kFloats) store(row + j, load(row + j) * share);
}

static void attend_short(const Head& h, MutableMatrix out) {
  times_keys_transposed(h, h.q, h.k, h.kept.values);
  const float scale = h.scale;
  for (int64_t i = 0; i < h.queries; ++i) {
    softmax(row_of(h.kept, i), h.real_keys, h.causal ? least(i + 1, h.real_keys) : h.real_keys, scale);
  }
  weighted_sum_over_keys(h, dropped(h, h.kept.values, h.scratch + (h.size * h.kept.row_stride)), h.v, out);
}

static void attend_short_backward(const Head& h, const HeadGradients& g) {
  float* scores = h.scratch + (h.size * h.kept.row_stride);
  weighted_sum_over_queries(h, dropped(h, h.kept.values, scores), g.grad, g.dv);
  times_keys_transposed(h, g.grad, h.v, scores);
  dropped(h, scores, scores);
  const float scale = h.scale;
  const int64_t keys = h.real_keys;
  for (int64_t i = 0; i < h.queries; ++i) {
    const float* weights = row_of(h.kept, i);
    float* row = scores + (i * h.kept.row_stride);
    Vector sum{};
    for (int64_t j = 0; j < keys; j += kFloats) sum += load(row + j) * load(weights + j);
    sum = total(sum);
    for (int64_t j = 0; j < keys; j += kFloats) {
      store(row + j, (load(row + j) - sum) * load(weights + j) * scale);
    }
  }
  weighted_sum_over_keys(h, scores, h.k, g.dq);
  weighted_sum_over_queries(h, scores, h.q, g.dk);
}

}  // namespace dtrain::ops::cpu::kernels
