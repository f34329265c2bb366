#pragma once

#include "vector.hpp"

namespace dtrain::ops::cpu::kernels {

[[gnu::flatten]] static void sum_rows(Rows rows, ConstMatrix in, float* out) {
  for_vectors(rows.width, [&](auto j) { store(out, j, Vector{}); });
  // Summing a block of rows in registers first is faster, and has less rounding error.
  constexpr int64_t kBlock = 16;
  for (int64_t first = 0; first < rows.count; first += kBlock) {
    const int64_t end = least(first + kBlock, rows.count);
    for_vectors(rows.width, [&](auto j) {
      Vector sum{};
      for (int64_t i = first; i < end; ++i) sum += load(row_of(in, i), j);
      store(out, j, load(out, j) + sum);
    });
  }
}

static void copy_rows(Rows rows, ConstMatrix in, MutableMatrix out) {
  if (rows.width < kFloats) {
    for (int64_t j = 0; j < rows.width; ++j) {
      for (int64_t i = 0; i < rows.count; ++i) row_of(out, i)[j] = row_of(in, i)[j];
    }
    return;
  }
  // A row's last vector overlaps the one before, which is faster than a masked store.
  const int64_t last = rows.width - kFloats;
  for (int64_t i = 0; i < rows.count; ++i) {
    for (int64_t j = 0; j < last; j += kFloats) store(row_of(out, i) + j, load(row_of(in, i) + j));
    store(row_of(out, i) + last, load(row_of(in, i) + last));
  }
}

static void add(int64_t size, const float* x, float* __restrict sum) {
  for (int64_t i = 0; i < size; ++i) sum[i] += x[i];
}

/// Returns elements' dropout factors. The hash is two rounds of shift and multiply, each with half the key.
static inline Vector mask_at(const HashedMask& mask, Unsigned index) {
  Unsigned x = index + static_cast<uint32_t>(mask.key);
  x = (x ^ (x >> 16)) * 0x7feb352dU;
  x ^= static_cast<uint32_t>(mask.key >> 32);
  x = (x ^ (x >> 15)) * 0x846ca68bU;
  return (x ^ (x >> 16)) < mask.threshold ? Vector{} : splat(mask.scale);
}

[[gnu::flatten]] static void dropout(HashedMask mask, int64_t begin, int64_t end, const float* x,
                                     const float* residual, float* out) {
  Unsigned index = __builtin_bit_cast(Unsigned, indices()) + static_cast<uint32_t>(begin);
  for_vectors(end - begin, [&](auto i) {
    const Vector factors = mask_at(mask, index);
    const Vector values = load(x + begin, i);
    store(out + begin, i,
          residual == nullptr ? values * factors : load(residual + begin, i) + (values * factors));
    index += kFloats;
  });
}

}  // namespace dtrain::ops::cpu::kernels
