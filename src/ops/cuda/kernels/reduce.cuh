// Deterministic sums within a block, along rows and down columns. A "lane" here is a CUDA thread.
#pragma once

#include "pack.cuh"

namespace dtrain::ops::cuda_kernels {

/// A block's dynamic shared memory. Each launch says how many floats of it the block gets.
// NOLINTNEXTLINE(modernize-avoid-c-arrays, readability-redundant-declaration)
extern __shared__ float4 shared_memory[];

DTRAIN_DEVICE float* shared_floats() { return reinterpret_cast<float*>(shared_memory); }

struct Sum {
  DTRAIN_DEVICE float of(float a, float b) { return a + b; }
};

struct Largest {
  DTRAIN_DEVICE float of(float a, float b) { return fmaxf(a, b); }
};

/// Reduces over each group of `lanes` threads, a power of two up to 32. The whole warp must call it.
template <class Combine>
DTRAIN_DEVICE float across_warp(float value, int lanes = kWarp) {
#pragma unroll
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    if (distance < lanes) value = Combine::of(value, __shfl_xor_sync(0xffffffffU, value, distance));
  }
  return value;
}

/// The floats of shared memory that `across_lanes` needs for each value.
constexpr int kSharedPerValue = kThreads / kWarp;

/// Reduces K values over each group of `lanes` threads, up to a whole block, all of which must call it. Other
/// threads may still be reading `shared` after the return, so the next call needs different shared memory.
template <class Combine, int K>
DTRAIN_DEVICE Pack<K> across_lanes(Pack<K> values, int lanes, float* shared) {
#pragma unroll
  for (int k = 0; k < K; ++k) values[k] = across_warp<Combine>(values[k], lanes);
  if (lanes <= kWarp) return values;
  const int warp = thread_index() / kWarp;
  if (thread_index() % kWarp == 0) {
#pragma unroll
    for (int k = 0; k < K; ++k) shared[(warp * K) + k] = values[k];
  }
  __syncthreads();
  const int warps = lanes / kWarp;
  const int first = warp & ~(warps - 1);
#pragma unroll
  for (int k = 0; k < K; ++k) {
    values[k] = shared[(first * K) + k];
#pragma unroll 1
    for (int i = first + 1; i < first + warps; ++i) values[k] = Combine::of(values[k], shared[(i * K) + k]);
  }
  return values;
}

/// Stores each thread's pack in shared memory, in the `slot`-th array of kThreads packs.
template <int N>
DTRAIN_DEVICE void share(const Pack<N>& pack, int slot) {
  store(floats(shared_floats()), int64_t{(slot * kThreads) + thread_index()} * N, pack);
}

/// Sums one column of the array that `share` stored in `slot`, read as a matrix with `columns` columns.
template <int N, class T = float>
DTRAIN_DEVICE T column_sum(int slot, int column, int columns) {
  const T* values = reinterpret_cast<const T*>(shared_memory) + (int64_t{slot} * kThreads * N);
  T sum = 0;
#pragma unroll 4
  for (int i = column; i < kThreads * N; i += columns) sum += values[i];
  return sum;
}

/// How blocks divide a matrix to sum its columns. A tile is `lanes` packs wide and one chunk of rows high.
struct Tiling {
  int pack;
  int lanes;
  int tiles_across;
  int chunks;
  int64_t chunk_rows;

  [[nodiscard]] int64_t blocks() const { return int64_t{tiles_across} * chunks; }
};

/// Chooses a tiling with at least `thread_rows` rows for each thread, or more to stay within `most_blocks`.
static Tiling tiling_of(Shape shape, int most_lanes, int64_t thread_rows, int64_t most_blocks) {
  const int pack = shape.width % kPack == 0 ? kPack : 1;
  const int lanes = power_of_two(shape.width / pack, pack == 1 ? kWarp : most_lanes);
  const int64_t across = divide_up(shape.width / pack, lanes);
  const int64_t down = kThreads / lanes;
  const int64_t chunks = at_most(divide_up(shape.rows, down * thread_rows), divide_up(most_blocks, across));
  const int64_t chunk_rows = divide_up(shape.rows, chunks * down) * down;
  return {pack, lanes, static_cast<int>(across), static_cast<int>(divide_up(shape.rows, chunk_rows)),
          chunk_rows};
}

/// A thread's part of a tile: the pack at `column` in every `step`-th row from `row` up to `end`.
struct Tile {
  int64_t chunk;
  int64_t first_column;
  int64_t column;
  bool inside;
  int64_t row;
  int64_t end;
  int64_t step;
};

template <int N>
DTRAIN_DEVICE Tile tile_of(Shape shape, const Tiling& tiling) {
  const int block = static_cast<int>(block_index());
  const int64_t chunk = block / tiling.tiles_across;
  const int64_t first_column = int64_t{block % tiling.tiles_across} * tiling.lanes * N;
  const int64_t column = first_column + (int64_t{thread_index() % tiling.lanes} * N);
  const int64_t begin = chunk * tiling.chunk_rows;
  const int64_t end = begin + tiling.chunk_rows < shape.rows ? begin + tiling.chunk_rows : shape.rows;
  const bool inside = column < shape.width;
  return {chunk,
          first_column,
          column,
          inside,
          begin + (thread_index() / tiling.lanes),
          inside ? end : 0,
          kThreads / tiling.lanes};
}

template <class Arguments>
struct Tiled {
  Arguments arguments;
  Tiling tiling;
};

/// Loads a thread's packs from R of its rows, starting at row `first`.
template <int N, int R>
DTRAIN_DEVICE Array<Raw<N>, R> fetch_rows(Values values, int64_t width, const Tile& tile, int64_t first) {
  Array<Raw<N>, R> raw;
#pragma unroll
  for (int r = 0; r < R; ++r) {
    const int64_t row = first + (r * tile.step);
    raw[r] = fetch<N>(values, (row * width) + tile.column, row < tile.end);
  }
  return raw;
}

/// Sums K packs over the block's rows, and writes them to its chunk's part of partials[chunks, K, width].
template <int N, int K>
DTRAIN_DEVICE void write_partials(const Array<Pack<N>, K>& sums, const Tile& tile, int lanes, int64_t width,
                                  float* partials) {
#pragma unroll
  for (int k = 0; k < K; ++k) share(sums[k], k);
  __syncthreads();
  const int columns = lanes * N;
  for (int i = thread_index(); i < K * columns; i += kThreads) {
    const int64_t column = tile.first_column + (i % columns);
    if (column >= width) continue;
    partials[(((tile.chunk * K) + (i / columns)) * width) + column] =
        column_sum<N>(i / columns, i % columns, columns);
  }
}

/// A finishing block adds up the chunks' partial sums for this many columns: one 32-byte memory sector.
constexpr int kFinishColumns = 8;
constexpr int kFinishStep = kThreads / kFinishColumns;

DTRAIN_DEVICE int64_t finish_column() {
  return (block_index() * kFinishColumns) + (thread_index() % kFinishColumns);
}

/// Sums K values for each column of a finishing block. Only its first kFinishColumns threads get the totals.
template <class T, int K>
DTRAIN_DEVICE Array<T, K> finish_sums(Array<T, K> sums) {
#pragma unroll
  for (int k = 0; k < K; ++k) reinterpret_cast<T*>(shared_memory)[(k * kThreads) + thread_index()] = sums[k];
  __syncthreads();
  if (thread_index() >= kFinishColumns) return sums;
#pragma unroll
  for (int k = 0; k < K; ++k) sums[k] = column_sum<1, T>(k, thread_index(), kFinishColumns);
  return sums;
}

/// Partial sums in values[chunks, K, width]. The first `columns` totals are added to `first` and `second`.
struct Partials {
  const float* values;
  int64_t chunks;
  int64_t width;
  int64_t columns;
  float* first;
  float* second;
};

template <int K>
DTRAIN_DEVICE Pack<K> total_of(const Partials& partials) {
  const int64_t column = finish_column();
  const int64_t chunks = column < partials.columns ? partials.chunks : 0;
  Pack<K> sums{};
#pragma unroll 4
  for (int64_t chunk = thread_index() / kFinishColumns; chunk < chunks; chunk += kFinishStep) {
#pragma unroll
    for (int k = 0; k < K; ++k) sums[k] += partials.values[(((chunk * K) + k) * partials.width) + column];
  }
  return finish_sums(sums);
}

template <int K>
static __global__ void __launch_bounds__(kThreads, kLeastBlocks)
    add_partials_kernel(const Partials partials) {
  const Pack<K> totals = total_of<K>(partials);
  const int64_t column = finish_column();
  if (thread_index() >= kFinishColumns || column >= partials.columns) return;
  if (partials.first != nullptr) partials.first[column] += totals[0];
  if (partials.second != nullptr) partials.second[column] += totals[K - 1];
}

template <int K>
static void add_partials(const Partials& partials, Stream stream) {
  launch(add_partials_kernel<K>, divide_up(partials.columns, kFinishColumns), kThreads, K * kThreads, stream,
         partials);
}

}  // namespace dtrain::ops::cuda_kernels
