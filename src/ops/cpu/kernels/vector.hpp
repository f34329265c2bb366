#pragma once

#include <utility>

#include "ops/cpu_kernels.hpp"

namespace dtrain::ops::cpu::kernels {

using Vector = float __attribute__((vector_size(DTRAIN_VECTOR_BYTES)));
using Integers = int32_t __attribute__((vector_size(DTRAIN_VECTOR_BYTES)));

constexpr int64_t kFloats = DTRAIN_VECTOR_BYTES / 4;
constexpr const char* kSetNames[] = {"portable", "avx2", "avx512"};
constexpr const char* kSetName = kSetNames[kFloats / 8];

static inline int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

static inline Vector load(const float* from) {
  Vector value;
  __builtin_memcpy(&value, from, sizeof value);
  return value;
}

static inline void store(float* to, Vector value) { __builtin_memcpy(to, &value, sizeof value); }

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

using Indices = std::make_integer_sequence<int, kFloats>;

/// Swaps each element with the one whose index is its own XOR `kDistance`.
template <int kDistance, int... kIndex>
static inline Vector swapped(Vector x, std::integer_sequence<int, kIndex...> /*indices*/) {
  return __builtin_shufflevector(x, x, (kIndex ^ kDistance)...);
}

/// Interleaves the elements of `a` and `b`, starting at index `kFrom` of each.
template <int kFrom, int... kIndex>
static inline Vector interleaved(Vector a, Vector b, std::integer_sequence<int, kIndex...> /*indices*/) {
  return __builtin_shufflevector(a, b, (kFrom + (kIndex / 2) + (kIndex % 2 * kFloats))...);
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
