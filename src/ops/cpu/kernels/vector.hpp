#pragma once

#include <utility>

#include "ops/cpu_kernels.hpp"

namespace dtrain::ops::cpu::kernels {

using Vector = float __attribute__((vector_size(DTRAIN_VECTOR_BYTES)));
using Integers = int32_t __attribute__((vector_size(DTRAIN_VECTOR_BYTES)));
using Unsigned = uint32_t __attribute__((vector_size(DTRAIN_VECTOR_BYTES)));

constexpr int64_t kFloats = DTRAIN_VECTOR_BYTES / 4;
constexpr const char* kSetNames[] = {"portable", "avx2", "avx512"};
constexpr const char* kSetName = kSetNames[kFloats / 8];

static inline int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t in_whole_vectors(int64_t size) { return (size + kFloats - 1) / kFloats * kFloats; }

static inline Vector load(const float* from) {
  Vector value;
  __builtin_memcpy(&value, from, sizeof value);
  return value;
}

static inline void store(float* to, Vector value) { __builtin_memcpy(to, &value, sizeof value); }

template <class Float>
static inline Float* row_of(RowMajorMatrix<Float> matrix, int64_t row) {
  return matrix.values + (row * matrix.row_stride);
}

static inline Vector splat(float value) { return value - Vector{}; }

/// The elementwise maximum. It keeps a NaN from either side, so that a diverged step is detected.
static inline Vector larger(Vector a, Vector b) { return ((b > a) | (b != b)) ? b : a; }
static inline Vector relu(Vector x) { return x < 0 ? Vector{} : x; }

/// Returns the vector 0, 1, 2, ...
static inline Integers indices() {
  Integers values{};
  for (int i = 0; i < kFloats; ++i) values[i] = i;
  return values;
}

/// The place of a whole vector in a row, and that of the last `count` floats, which fill only part of one.
struct Whole {
  int64_t at;
};
struct Tail {
  int64_t at, count;
};

static inline int64_t count_of(Whole /*place*/) { return kFloats; }
static inline int64_t count_of(Tail place) { return place.count; }

static inline Vector load(const float* row, Whole place) { return load(row + place.at); }
static inline void store(float* row, Whole place, Vector value) { store(row + place.at, value); }

/// Loads the end of a row, followed by zeros. Compilers make one masked instruction of this loop, and of the
/// one in `store`.
static inline Vector load(const float* row, Tail place) {
  const float* from = row + place.at;
  const auto count = static_cast<int32_t>(place.count);
  float values[kFloats];
#pragma GCC unroll 1
  for (int32_t i = 0; i < kFloats; ++i) values[i] = i < count ? from[i] : 0;
  return load(values);
}

static inline void store(float* row, Tail place, Vector value) {
  float* to = row + place.at;
  const auto count = static_cast<int32_t>(place.count);
  float values[kFloats];
  store(values, value);
#pragma GCC unroll 1
  for (int32_t i = 0; i < kFloats; ++i) {
    if (i < count) to[i] = values[i];
  }
}

/// Zeroes the elements that lie past the end of the row.
static inline Vector within(Whole /*place*/, Vector x) { return x; }
static inline Vector within(Tail place, Vector x) {
  return indices() < static_cast<int32_t>(place.count) ? x : Vector{};
}

/// Calls `action` with the place of each vector in a row of any width.
template <class Action>
[[gnu::always_inline]] static inline void for_vectors(int64_t width, Action action) {
  int64_t at = 0;
  for (; at + kFloats <= width; at += kFloats) action(Whole{at});
  if (at < width) action(Tail{at, width - at});
}

using Indices = std::make_integer_sequence<int, kFloats>;

/// Swaps each element with the one whose index is its own XOR `kDistance`.
template <int kDistance, int... kIndex>
static inline Vector swapped(Vector x, std::integer_sequence<int, kIndex...> /*indices*/) {
  return __builtin_shufflevector(x, x, (kIndex ^ kDistance)...);
}

/// Returns a vector in which every element is the sum of the elements of `x`.
template <int kDistance = kFloats / 2>
static inline Vector total(Vector x) {
  if constexpr (kDistance == 0) {
    return x;
  } else {
    return total<kDistance / 2>(x + swapped<kDistance>(x, Indices{}));
  }
}

template <int kDistance = kFloats / 2>
static inline Vector largest(Vector x) {
  if constexpr (kDistance == 0) {
    return x;
  } else {
    const Vector other = swapped<kDistance>(x, Indices{});
    return largest<kDistance / 2>(other > x ? other : x);
  }
}

/// Returns e^x for x ≤ 0, as 2^n × e^r with |r| ≤ ln 2 / 2 and a Taylor series for e^r. Below −80, returns 0.
static inline Vector exp_of_negative(Vector x) {
  constexpr float kRounder = 0x1.8p23F;
  constexpr float kLn2High = 0.693359375F;
  constexpr float kLn2Low = -2.12194440e-4F;
  const Vector shifted = (x * 1.44269504F) + kRounder;
  const Vector n = shifted - kRounder;
  const Vector r = x - (n * kLn2High) - (n * kLn2Low);
  Vector series = splat(1.0F / 5040);
  constexpr float kCoefficients[] = {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1, 1};
  for (const float coefficient : kCoefficients) series = (series * r) + coefficient;
  // The low bits of `shifted` hold n. Moving them into a float's exponent gives 2^n.
  const auto power = __builtin_bit_cast(Vector, ((__builtin_bit_cast(Integers, shifted) + 127) & 0xff) << 23);
  return x < -80.0F ? Vector{} : series * power;
}

}  // namespace dtrain::ops::cpu::kernels
