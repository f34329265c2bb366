// Matrix multiplies that are small or have few rows, and so read their matrices where they lie. A BLAS spends
// most of its time on copies at these sizes.
#pragma once

#include "vector.hpp"

namespace dtrain::ops::cpu::kernels {

/// A tile of `c` must fit the vector registers, of which AVX-512 has 32 and the other instruction sets 16.
constexpr int kTileRows = 6;
constexpr int kTileVectors = kFloats == 16 ? 4 : 2;
/// The rows of `b` that one pass over `c` uses. A tile's part of them is at most 32 KB, to fit the L1 cache.
constexpr int64_t kDepth = 128;
/// The rows of `a` that are multiplied by all columns of `b` before moving on, so that they stay in L2.
constexpr int64_t kBand = 252;
/// A matrix with more floats than this is assumed not to be in the L2 cache, and is prefetched.
constexpr int64_t kCached = 1 << 16;
constexpr int64_t kLine = 16;
/// With at least this many rows of `a`, making a contiguous copy of a tile's part of `b` pays off.
constexpr int64_t kWorthPacking = 72;

struct Tile {
  int64_t row, column, first_k, end_k;
  /// The tile's part of the matrix `b`, or a contiguous copy of that part.
  const float* b;
  int64_t b_row;
};

template <int kRows, int kVectors>
static inline void multiply_tile(const Matmul& p, const Tile& tile) {
  float* c = p.c.values + (tile.row * p.c.row_stride) + tile.column;
  Vector sums[kRows][kVectors];
#pragma GCC unroll 16
  for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 4
    for (int j = 0; j < kVectors; ++j) {
      if (tile.first_k > 0 || p.accumulate) {
        sums[i][j] = load(c + (i * p.c.row_stride) + (j * kFloats));
      } else {
        sums[i][j] = p.bias == nullptr ? Vector{} : load(p.bias + tile.column + (j * kFloats));
      }
    }
  }
  const float* a = p.a.values + (tile.row * p.a.row_stride) + (tile.first_k * p.a.column_stride);
  const float* b = tile.b;
#pragma GCC unroll 2
  for (int64_t k = tile.first_k; k < tile.end_k; ++k, a += p.a.column_stride, b += tile.b_row) {
#pragma GCC unroll 16
    for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 4
      for (int j = 0; j < kVectors; ++j) sums[i][j] += a[i * p.a.row_stride] * load(b + (j * kFloats));
    }
  }
  const bool clamp = p.relu && tile.end_k == p.k;
  const int64_t c_row = p.c.row_stride;
#pragma GCC unroll 16
  for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 4
    for (int j = 0; j < kVectors; ++j) {
      store(c + (i * c_row) + (j * kFloats), clamp ? relu(sums[i][j]) : sums[i][j]);
    }
  }
}

static inline void fetch(const float* from, int64_t stride, int64_t rows, int64_t columns) {
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < columns; j += kLine) __builtin_prefetch(from + (i * stride) + j, 0, 2);
  }
}

/// Prefetches this tile's share of the part of `b` that the next columns, or else the next range of k, need.
static inline void fetch_b(const Matmul& p, const Tile& tile, int64_t rows, int64_t columns) {
  const bool wraps = tile.column + columns >= p.n;
  const int64_t column = wraps ? 0 : tile.column + columns;
  const int64_t each = (kDepth * rows / p.m) + 1;
  const int64_t start = wraps ? tile.end_k : tile.first_k;
  const int64_t k = start + (tile.row / rows * each);
  const int64_t end = least(k + each, least(start + kDepth, p.k));
  if (k < end) {
    fetch(p.b.values + (k * p.b.row_stride) + column, p.b.row_stride, end - k, least(columns, p.n - column));
  }
}

/// Multiplies all rows from `tile.row` on, in tiles of kRows rows, and the remainder in smaller tiles.
template <int kRows, int kVectors>
static inline void multiply_rows(const Matmul& p, Tile& tile) {
  for (; tile.row + kRows <= p.m; tile.row += kRows) {
    if (p.k * p.n > kCached) fetch_b(p, tile, kRows, kVectors * kFloats);
    if (p.m * p.n > kCached / 2 && tile.row + kRows + kRows <= p.m) {
      fetch(p.c.values + ((tile.row + kRows) * p.c.row_stride) + tile.column, p.c.row_stride, kRows,
            kVectors * kFloats);
    }
    multiply_tile<kRows, kVectors>(p, tile);
  }
  if constexpr (kRows > 1) multiply_rows<kRows - 1, kVectors>(p, tile);
}

/// Multiplies all columns from `tile.column` on, kVectors vectors at a time, and the rest in narrower tiles.
template <int kVectors>
static inline void multiply_columns(const Matmul& p, Tile& tile) {
  // A narrow tile needs more rows, to have enough independent sums to keep the CPU's pipeline full.
  constexpr int kRows = kVectors == 1 ? 2 * kTileRows : kTileRows;
  for (; tile.column + (kVectors * kFloats) <= p.n; tile.column += kVectors * kFloats) {
    tile.b = p.b.values + (tile.first_k * p.b.row_stride) + tile.column;
    tile.b_row = p.b.row_stride;
    Vector packed[kDepth][kVectors];
    // Copy this part of `b`, because rows that lie far apart compete for a few sets of the L1 cache.
    if (p.m >= kWorthPacking && p.b.row_stride > kVectors * kFloats) {
      for (int64_t k = 0; k < tile.end_k - tile.first_k; ++k) {
        for (int j = 0; j < kVectors; ++j) packed[k][j] = load(tile.b + (k * p.b.row_stride) + (j * kFloats));
      }
      tile.b = reinterpret_cast<const float*>(packed);
      tile.b_row = kVectors * kFloats;
    }
    tile.row = 0;
    multiply_rows<kRows, kVectors>(p, tile);
  }
  if constexpr (kVectors > 1) multiply_columns<kVectors - 1>(p, tile);
}

static inline void multiply_band(const Matmul& p) {
  for (int64_t k = 0; k < p.k; k += kDepth) {
    Tile tile{.row = 0, .column = 0, .first_k = k, .end_k = least(k + kDepth, p.k)};
    multiply_columns<kTileVectors>(p, tile);
  }
}

static void multiply(const Matmul& p) {
  for (int64_t row = 0; row < p.m; row += kBand) {
    Matmul band = p;
    band.m = least(kBand, p.m - row);
    band.a.values += row * p.a.row_stride;
    band.c.values += row * p.c.row_stride;
    multiply_band(band);
  }
}

}  // namespace dtrain::ops::cpu::kernels
