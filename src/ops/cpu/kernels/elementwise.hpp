#pragma once

#include "vector.hpp"

namespace dtrain::ops::cpu::kernels {

static void sum_rows(Rows rows, const float* in, float* out) {
  for (int64_t j = 0; j < rows.width; j += kFloats) store(out + j, Vector{});
  // Summing a block of rows in registers first is faster, and has less rounding error.
  constexpr int64_t kBlock = 16;
  for (int64_t first = 0; first < rows.count; first += kBlock) {
    const int64_t end = least(first + kBlock, rows.count);
    for (int64_t j = 0; j < rows.width; j += kFloats) {
      Vector sum{};
      for (int64_t i = first; i < end; ++i) sum += load(in + (i * rows.width) + j);
      store(out + j, load(out + j) + sum);
    }
  }
}

static void add(int64_t size, const float* x, float* __restrict sum) {
  for (int64_t i = 0; i < size; ++i) sum[i] += x[i];
}

/// Returns an element's dropout factor. Its hash is two rounds of shift and multiply, each with half the key.
static inline float mask_at(const HashedMask& mask, uint32_t index) {
  uint32_t x = index + static_cast<uint32_t>(mask.key);
  x = (x ^ (x >> 16)) * 0x7feb352dU;
  x ^= static_cast<uint32_t>(mask.key >> 32);
  x = (x ^ (x >> 15)) * 0x846ca68bU;
  return (x ^ (x >> 16)) < mask.threshold ? 0.0F : mask.scale;
}

static void dropout(HashedMask mask, int64_t begin, int64_t end, const float* x, const float* residual,
                    float* out) {
  // A separate 32-bit index lets the compiler vectorise the hash at the full vector width.
  auto index = static_cast<uint32_t>(begin);
  if (residual == nullptr) {
    for (int64_t i = begin; i < end; ++i) out[i] = x[i] * mask_at(mask, index++);
  } else {
    for (int64_t i = begin; i < end; ++i) out[i] = residual[i] + (x[i] * mask_at(mask, index++));
  }
}

}  // namespace dtrain::ops::cpu::kernels
