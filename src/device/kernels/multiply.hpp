// Matrix products whose `b` stays in cache. They need no packing, which is where a BLAS spends its
// time at these sizes.
#pragma once

#include "vector.hpp"

namespace dtrain::kernels {

/// A tile of `c` is held in registers: 32 of them with AVX-512, else 16.
constexpr int kTileRows = 6;
constexpr int kTileVectors = kFloats == 16 ? 4 : 2;
/// The rows of `b` that one pass over `c` uses: 32 KB of it at most, for the first-level cache.
constexpr int64_t kDepth = 128;

struct Tile {
  int64_t row, column, first_k, end_k;
};

template <int kRows, int kVectors>
static inline void multiply_tile(const Product& p, const Tile& tile) {
  float* c = p.c + (tile.row * p.c_row) + tile.column;
  Vector sums[kRows][kVectors];
#pragma GCC unroll 16
  for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 4
    for (int j = 0; j < kVectors; ++j) {
      if (tile.first_k > 0) {
        sums[i][j] = load(c + (i * p.c_row) + (j * kFloats));
      } else {
        sums[i][j] = p.bias == nullptr ? Vector{} : load(p.bias + tile.column + (j * kFloats));
      }
    }
  }
  const float* a = p.a + (tile.row * p.a_row) + (tile.first_k * p.a_column);
  const float* b = p.b + (tile.first_k * p.b_row) + tile.column;
  for (int64_t k = tile.first_k; k < tile.end_k; ++k, a += p.a_column, b += p.b_row) {
#pragma GCC unroll 16
    for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 4
      for (int j = 0; j < kVectors; ++j) sums[i][j] += a[i * p.a_row] * load(b + (j * kFloats));
    }
  }
  const bool clamp = p.relu && tile.end_k == p.k;
  const int64_t c_row = p.c_row;
#pragma GCC unroll 16
  for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 4
    for (int j = 0; j < kVectors; ++j)
      store(c + (i * c_row) + (j * kFloats), clamp ? relu(sums[i][j]) : sums[i][j]);
  }
}

/// All rows from `tile.row` on, in tiles of kRows and then in lower ones.
template <int kRows, int kVectors>
static inline void multiply_rows(const Product& p, Tile tile) {
  for (; tile.row + kRows <= p.m; tile.row += kRows) multiply_tile<kRows, kVectors>(p, tile);
  if constexpr (kRows > 1) multiply_rows<kRows - 1, kVectors>(p, tile);
}

/// All columns from `tile.column` on, likewise.
template <int kVectors>
static inline void multiply_columns(const Product& p, Tile tile) {
  // A narrow tile needs more rows, for enough sums that do not wait on each other.
  constexpr int kRows = kVectors == 1 ? 2 * kTileRows : kTileRows;
  for (; tile.column + (kVectors * kFloats) <= p.n; tile.column += kVectors * kFloats) {
    multiply_rows<kRows, kVectors>(p, tile);
  }
  if constexpr (kVectors > 1) multiply_columns<kVectors - 1>(p, tile);
}

static void multiply(const Product& p) {
  for (int64_t k = 0; k < p.k; k += kDepth) {
    multiply_columns<kTileVectors>(p, {.row = 0, .column = 0, .first_k = k, .end_k = least(k + kDepth, p.k)});
  }
}

static inline void transpose_strided(Rows rows, const float* in, int64_t in_row, float* out,
                                     int64_t out_row) {
  for (int64_t first = 0; first < rows.count; first += kWidthMultiple) {
    const int64_t end = least(first + kWidthMultiple, rows.count);
    for (int64_t j = 0; j < rows.width; ++j) {
      for (int64_t i = first; i < end; ++i) out[(j * out_row) + i] = in[(i * in_row) + j];
    }
  }
}

static void transpose(Rows rows, const float* in, float* out) {
  transpose_strided(rows, in, rows.width, out, rows.count);
}

}  // namespace dtrain::kernels
