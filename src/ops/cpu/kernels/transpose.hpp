#pragma once

#include "vector.hpp"

namespace dtrain::ops::cpu::kernels {

/// Interleaves `a` and `b` within each group of four elements, from index `kFrom` of the group on.
template <int kFrom, int... kIndex>
static inline Vector interleaved(Vector a, Vector b, std::integer_sequence<int, kIndex...> /*indices*/) {
  return __builtin_shufflevector(a, b,
                                 ((kIndex / 4 * 4) + kFrom + (kIndex % 4 / 2) + (kIndex % 2 * kFloats))...);
}

/// Cuts `a` and `b` into runs of `kRun` elements, and takes every second run of each, from `kFrom` on.
template <int kRun, int kFrom, int... kIndex>
static inline Vector alternate_runs(Vector a, Vector b, std::integer_sequence<int, kIndex...> /*indices*/) {
  return __builtin_shufflevector(a, b, ((kIndex & ~kRun) + kFrom + ((kIndex & kRun) == 0 ? 0 : kFloats))...);
}

/// Exchanges the off-diagonal blocks of `kRun` rows and columns, and then those of each larger size.
template <int kRun>
[[gnu::always_inline]] static inline void exchange_blocks(Vector (&square)[kFloats]) {
  if constexpr (kRun < kFloats) {
#pragma GCC unroll 16
    for (int i = 0; i < kFloats; ++i) {
      if ((i & kRun) != 0) continue;
      const Vector upper = square[i];
      square[i] = alternate_runs<kRun, 0>(upper, square[i + kRun], Indices{});
      square[i + kRun] = alternate_runs<kRun, kRun>(upper, square[i + kRun], Indices{});
    }
    exchange_blocks<2 * kRun>(square);
  }
}

[[gnu::always_inline]] static inline void transpose_square(Vector (&square)[kFloats]) {
#pragma GCC unroll 4
  for (int i = 0; i < kFloats; i += 4) {
    const Vector even_low = interleaved<0>(square[i], square[i + 2], Indices{});
    const Vector even_high = interleaved<2>(square[i], square[i + 2], Indices{});
    const Vector odd_low = interleaved<0>(square[i + 1], square[i + 3], Indices{});
    const Vector odd_high = interleaved<2>(square[i + 1], square[i + 3], Indices{});
    square[i] = interleaved<0>(even_low, odd_low, Indices{});
    square[i + 1] = interleaved<2>(even_low, odd_low, Indices{});
    square[i + 2] = interleaved<0>(even_high, odd_high, Indices{});
    square[i + 3] = interleaved<2>(even_high, odd_high, Indices{});
  }
  exchange_blocks<4>(square);
}

/// Transposes the `shape.count` rows of `in`, of which each vector of `out` takes up to kFloats. With
/// `kPads`, the last vector in each row of `out` is written whole, and ends in zeros.
template <bool kPads>
[[gnu::flatten]] static void transpose_strided(Rows shape, ConstMatrix in, MutableMatrix out) {
  for_vectors(shape.count, [&](auto rows) {
    for_vectors(shape.width, [&](auto columns) {
      Vector square[kFloats];
#pragma GCC unroll 16
      for (int i = 0; i < kFloats; ++i) {
        square[i] = i < count_of(rows) ? load(row_of(in, rows.at + i), columns) : Vector{};
      }
      transpose_square(square);
#pragma GCC unroll 16
      for (int i = 0; i < kFloats; ++i) {
        if (i >= count_of(columns)) break;
        if constexpr (kPads) {
          store(row_of(out, columns.at + i) + rows.at, square[i]);
        } else {
          store(row_of(out, columns.at + i), rows, square[i]);
        }
      }
    });
  });
}

static void transpose(Rows shape, ConstMatrix in, MutableMatrix out) {
  transpose_strided<false>(shape, in, out);
}

}  // namespace dtrain::ops::cpu::kernels
