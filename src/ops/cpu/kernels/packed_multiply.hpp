// Matrix multiplies of any size. A block of `b` is copied (packed) into the order in which the tiles read it,
// and stays in the L2 cache while all rows of `a` pass by it. So a weight is packed once for every 1,500 rows
// or more, and no packed copy of a whole weight is ever kept. Each sum is in the same order as in `multiply`.
#pragma once

#include "multiply.hpp"
#include "transpose.hpp"

namespace dtrain::ops::cpu::kernels {

/// A packed block of `b` is a series of panels, which each have all its rows for one tile's columns.
constexpr int64_t kPanel = kTileVectors * kFloats;
/// A block of `b` fills under half of the L2 cache, which has at least 1 MB on CPUs with AVX-512.
constexpr int64_t kBlockFloats = kFloats == 16 ? kPackedBlock : 48 << 10;
/// A band of `a` that is not packed may be this large, since it only has to stay in the L3 cache.
constexpr int64_t kBandFloats = 768 << 10;
/// The most rows in a block of `b`. A transposed `a` comes with fewer, which makes the blocks wider.
constexpr int64_t kMostDepth = 512;
constexpr int64_t kMostDepthIfTransposed = 256;
/// Packing a transposed `a` pays off from this many columns of `b`, or floats between the columns of `a`.
constexpr int64_t kWorthPackingA = 256;

/// Returns the size of the fewest equal blocks that cover `size`, as a multiple of `grain` up to `most`.
static inline int64_t block_size(int64_t size, int64_t most, int64_t grain) {
  const int64_t grains = (size + grain - 1) / grain;
  const int64_t blocks = (grains + (most / grain) - 1) / (most / grain);
  return (grains + blocks - 1) / blocks * grain;
}

static inline StridedMatrix from(const StridedMatrix& whole, int64_t row, int64_t column) {
  return {.values = whole.values + (row * whole.row_stride) + (column * whole.column_stride),
          .row_stride = whole.row_stride,
          .column_stride = whole.column_stride};
}

/// Packs `shape.count` rows of `b` into panels. The last vector of each row ends in zeros.
static inline void pack_b(const StridedMatrix& b, Rows shape, float* packed) {
  const int64_t depth = shape.count;
  if (b.column_stride != 1) {
    for (int64_t j = 0; j < shape.width; j += kPanel) {
      transpose_strided<true>({.count = least(kPanel, shape.width - j), .width = depth},
                              {.values = b.values + (j * b.column_stride), .row_stride = b.column_stride},
                              {.values = packed + (j * depth), .row_stride = kPanel});
    }
    return;
  }
  for (int64_t k = 0; k < depth; ++k) {
    const float* row = b.values + (k * b.row_stride);
    for_vectors(shape.width, [&](auto j) {
      store(packed + ((j.at & -kPanel) * depth) + (k * kPanel) + (j.at & (kPanel - 1)), load(row, j));
    });
  }
}

/// Packs the rows of a transposed `a` into strips of kTileRows rows, each of which is stored by column.
static inline void pack_a(const StridedMatrix& a, Rows shape, float* packed) {
  // Reading a few columns at a time fills whole cache lines of each strip.
  constexpr int64_t kColumns = 8;
  const int64_t whole = shape.count / kTileRows * kTileRows;
  for (int64_t first = 0; first < shape.width; first += kColumns) {
    const int64_t end = least(first + kColumns, shape.width);
    for (int64_t i = 0; i < whole; i += kTileRows) {
      for (int64_t k = first; k < end; ++k) {
        __builtin_memcpy(packed + (i * shape.width) + (k * kTileRows), a.values + (k * a.column_stride) + i,
                         kTileRows * sizeof(float));
      }
    }
    for (int64_t k = first; k < end && whole < shape.count; ++k) {
      __builtin_memcpy(packed + (whole * shape.width) + (k * kTileRows),
                       a.values + (k * a.column_stride) + whole, (shape.count - whole) * sizeof(float));
    }
  }
}

/// The part of the next block of `b` that has yet to be prefetched, a few cache lines before each tile.
struct Upcoming {
  ConstMatrix start;
  Rows shape;
  int64_t lines_per_tile, column;
};

[[gnu::always_inline]] static inline void fetch_some(Upcoming& next) {
  for (int64_t i = 0; i < next.lines_per_tile && next.shape.count > 0; ++i) {
    __builtin_prefetch(next.start.values + next.column, 0, 2);
    next.column += kLine;
    if (next.column < next.shape.width) continue;
    next.column = 0;
    next.start.values += next.start.row_stride;
    --next.shape.count;
  }
}

/// Multiplies a strip by a last panel that is not full. The tile is computed in a copy that is wide enough.
template <int kRows, int kVectors>
static inline void multiply_last_panel(const Matmul& strip, int64_t column) {
  const int64_t width = strip.n - column;
  if constexpr (kVectors > 1) {
    if (width <= (kVectors - 1) * kFloats) return multiply_last_panel<kRows, kVectors - 1>(strip, column);
  }
  float copy[kRows][kPanel] = {};
  const MutableMatrix c = {.values = strip.c.values + column, .row_stride = strip.c.row_stride};
  for (int i = 0; i < kRows && (strip.accumulate || strip.bias != nullptr); ++i) {
    const float* start = strip.accumulate ? row_of(c, i) : strip.bias + column;
    for_vectors(width, [&](auto j) { store(copy[i] + j.at, load(start, j)); });
  }
  Matmul wide = strip;
  wide.c = {.values = copy[0], .row_stride = kPanel};
  wide.accumulate = true;
  multiply_tile<kRows, kVectors>(
      wide, {.end_k = strip.k, .b = strip.b.values + (column * strip.k), .b_row = kPanel});
  for (int i = 0; i < kRows; ++i) {
    for_vectors(width, [&](auto j) { store(row_of(c, i), j, load(copy[i] + j.at)); });
  }
}

/// Multiplies a strip of at most kRows rows by a packed block, which `strip.b.values` points to.
template <int kRows>
static void multiply_strip(const Matmul& strip, Upcoming& next) {
  if constexpr (kRows > 1) {
    if (strip.m < kRows) return multiply_strip<kRows - 1>(strip, next);
  }
  int64_t j = 0;
  for (; j + kPanel <= strip.n; j += kPanel) {
    fetch_some(next);
    fetch(row_of(strip.c, kRows) + j, strip.c.row_stride, kRows, kPanel);
    multiply_tile<kRows, kTileVectors>(
        strip, {.column = j, .end_k = strip.k, .b = strip.b.values + (j * strip.k), .b_row = kPanel});
  }
  if (j < strip.n) multiply_last_panel<kRows, kTileVectors>(strip, j);
}

/// Returns the block of `b` that follows the one at `k` and `column`, to be prefetched during `tiles` tiles.
static inline Upcoming block_after(const Matmul& p, Rows block, int64_t k, int64_t column, int64_t tiles) {
  column += block.width;
  if (column >= p.n) {
    column = 0;
    k = k + block.count < p.k ? k + block.count : 0;
  }
  const int64_t depth = least(block.count, p.k - k);
  const int64_t width = least(block.width, p.n - column);
  const bool by_row = p.b.column_stride == 1;
  const Rows shape = {.count = by_row ? depth : width, .width = by_row ? width : depth};
  // More lines than this at once would stall the tile that they are meant to hide behind.
  constexpr int64_t kMostLines = 24;
  return {.start = {.values = from(p.b, k, column).values,
                    .row_stride = by_row ? p.b.row_stride : p.b.column_stride},
          .shape = shape,
          .lines_per_tile = least((shape.count * ((shape.width / kLine) + 1) / tiles) + 1, kMostLines)};
}

/// Multiplies rows that are few enough for their part of `a` to stay in the L3 cache.
static inline void multiply_packed_band(const Matmul& p, Rows block, float* scratch) {
  const bool packs_a =
      p.a.column_stride != 1 && (p.n >= kWorthPackingA || p.a.column_stride >= kWorthPackingA);
  float* packed_a = scratch + kPackedBlock;
  for (int64_t k = 0; k < p.k; k += block.count) {
    const int64_t depth = least(block.count, p.k - k);
    if (packs_a) pack_a(from(p.a, 0, k), {.count = p.m, .width = depth}, packed_a);
    for (int64_t j = 0; j < p.n; j += block.width) {
      Matmul strip{.n = least(block.width, p.n - j),
                   .k = depth,
                   .b = {.values = scratch},
                   .bias = p.bias == nullptr ? nullptr : p.bias + j,
                   .relu = p.relu && k + depth == p.k,
                   .accumulate = p.accumulate || k > 0};
      pack_b(from(p.b, k, j), {.count = depth, .width = strip.n}, scratch);
      Upcoming next = block_after(p, block, k, j, (p.m / kTileRows * (strip.n / kPanel)) + 1);
      for (int64_t i = 0; i < p.m; i += kTileRows) {
        strip.m = least(kTileRows, p.m - i);
        strip.a = packs_a ? StridedMatrix{packed_a + (i * depth), 1, kTileRows} : from(p.a, i, k);
        strip.c = {.values = row_of(p.c, i) + j, .row_stride = p.c.row_stride};
        multiply_strip<kTileRows>(strip, next);
      }
    }
  }
}

static void multiply_packed(const Matmul& p, float* scratch) {
  const bool is_transposed = p.a.column_stride != 1;
  const int64_t depth = block_size(p.k, is_transposed ? kMostDepthIfTransposed : kMostDepth, kLine);
  const Rows block = {.count = depth, .width = block_size(p.n, kBlockFloats / depth, kPanel)};
  const int64_t rows = block_size(p.m, (is_transposed ? kPackedBand : kBandFloats) / depth, kTileRows);
  for (int64_t row = 0; row < p.m; row += rows) {
    Matmul band = p;
    band.m = least(rows, p.m - row);
    band.a = from(p.a, row, 0);
    band.c.values = row_of(p.c, row);
    multiply_packed_band(band, block, scratch);
  }
}

}  // namespace dtrain::ops::cpu::kernels
