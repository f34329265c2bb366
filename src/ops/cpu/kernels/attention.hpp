// Attention over short sequences, whose whole matrix of attention weights fits in cache.
#pragma once

#include "elementwise.hpp"
#include "multiply.hpp"

namespace dtrain::ops::cpu::kernels {

/// Computes out[queries, padded_keys] = a[queries, size] × transpose(b[keys, size]).
static inline void times_keys_transposed(const Head& h, const float* a, int64_t a_row, const float* b,
                                         float* out) {
  transpose_strided({.count = h.real_keys, .width = h.size}, b, h.kv_row, h.scratch, h.padded_keys);
  multiply_band({.m = h.queries,
                 .n = h.padded_keys,
                 .k = h.size,
                 .a = {a, a_row, 1},
                 .b = {h.scratch, h.padded_keys},
                 .c = {out, h.padded_keys}});
}

/// Computes out[queries, size] = weights[queries, keys] × b[keys, size].
static inline void weighted_sum_over_keys(const Head& h, const float* weights, const float* b, float* out,
                                          int64_t out_row) {
  multiply_band({.m = h.queries,
                 .n = h.size,
                 .k = h.real_keys,
                 .a = {weights, h.padded_keys, 1},
                 .b = {b, h.kv_row},
                 .c = {out, out_row}});
}

/// Computes out[keys, size] = transpose(weights[queries, keys]) × b[queries, size].
static inline void weighted_sum_over_queries(const Head& h, const float* weights, const float* b,
                                             int64_t b_row, float* out) {
  multiply_band({.m = h.keys,
                 .n = h.size,
                 .k = h.queries,
                 .a = {weights, 1, h.padded_keys},
                 .b = {b, b_row},
                 .c = {out, h.kv_row}});
}

/// Multiplies a matrix like the weights by their dropout mask, and returns `out`. With no dropout, returns
/// `in`.
static inline const float* dropped(const Head& h, const float* in, float* out) {
  if (h.dropout.threshold == 0) return in;
  const HashedMask mask = h.dropout;
  for (int64_t i = 0; i < h.queries; ++i) {
    auto index = static_cast<uint32_t>(h.first_weight + (i * h.keys));
    const int64_t end = (i + 1) * h.padded_keys;
    for (int64_t j = i * h.padded_keys; j < end; ++j) out[j] = in[j] * mask_at(mask, index++);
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

static void attend(const Head& h, float* out, int64_t out_row) {
  times_keys_transposed(h, h.q, h.q_row, h.k, h.weights);
  const float scale = h.scale;
  for (int64_t i = 0; i < h.queries; ++i) {
    softmax(h.weights + (i * h.padded_keys), h.padded_keys,
            h.causal ? least(i + 1, h.real_keys) : h.real_keys, scale);
  }
  weighted_sum_over_keys(h, dropped(h, h.weights, h.scratch + (h.size * h.padded_keys)), h.v, out, out_row);
}

static void attend_backward(const Head& h, const float* grad, int64_t grad_row, float* dq, float* dk,
                            float* dv) {
  float* scores = h.scratch + (h.size * h.padded_keys);
  weighted_sum_over_queries(h, dropped(h, h.weights, scores), grad, grad_row, dv);
  times_keys_transposed(h, grad, grad_row, h.v, scores);
  dropped(h, scores, scores);
  const float scale = h.scale;
  for (int64_t i = 0; i < h.queries; ++i) {
    const float* weights = h.weights + (i * h.padded_keys);
    float* row = scores + (i * h.padded_keys);
    Vector sum{};
    for (int64_t j = 0; j < h.padded_keys; j += kFloats) sum += load(row + j) * load(weights + j);
    sum = total(sum);
    for (int64_t j = 0; j < h.padded_keys; j += kFloats) {
      store(row + j, (load(row + j) - sum) * load(weights + j) * scale);
    }
  }
  weighted_sum_over_keys(h, scores, h.k, dq, h.q_row);
  weighted_sum_over_queries(h, scores, h.q, h.q_row, dk);
}

}  // namespace dtrain::ops::cpu::kernels
