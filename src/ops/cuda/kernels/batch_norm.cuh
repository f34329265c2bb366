// BatchNorm's forward and backward each take three kernels: per-chunk sums, their totals, then the elements.
#pragma once

#include <cmath>

#include "reduce.cuh"

namespace dtrain::ops::cuda_kernels {

/// The rows of `terms`, the table of per-channel values that forward saves for backward.
enum Term : uint8_t { kMean, kInverseDeviation, kScale, kBias };

/// How many rows of each input a thread loads before it uses any, so that the loads overlap.
constexpr int kMomentRows = 4;
constexpr int kNormRows = 2;

/// Sums each chunk's differences from its first row, and their squares, so that a large mean does not swamp a
/// small variance.
template <int N>
static __global__ void __launch_bounds__(kThreads) moments_kernel(const Tiled<BatchNorm> tiled) {
  const BatchNorm& a = tiled.arguments;
  const int64_t width = a.shape.width;
  const Tile tile = tile_of<N>(a.shape, tiled.tiling);
  const Pack<N> pivot =
      load<N>(a.x, (tile.chunk * tiled.tiling.chunk_rows * width) + tile.column, tile.inside);
  Array<Pack<N>, 2> sums{};
  for (int64_t row = tile.row; row < tile.end; row += kMomentRows * tile.step) {
    const Array<Raw<N>, kMomentRows> raw = fetch_rows<N, kMomentRows>(a.x, width, tile, row);
#pragma unroll
    for (int r = 0; r < kMomentRows; ++r) {
      if (row + (r * tile.step) >= tile.end) continue;
      const Pack<N> x = unpack(raw[r], a.x.type);
#pragma unroll
      for (int i = 0; i < N; ++i) {
        sums[0][i] += x[i] - pivot[i];
        sums[1][i] += (x[i] - pivot[i]) * (x[i] - pivot[i]);
      }
    }
  }
  write_partials(sums, tile, tiled.tiling.lanes, width, a.scratch);
}

/// Merges the chunks' sums in double, relative to row 0, and writes `terms` and the running statistics.
static __global__ void __launch_bounds__(kThreads, kLeastBlocks) terms_kernel(const Tiled<BatchNorm> tiled) {
  const BatchNorm& a = tiled.arguments;
  const int64_t width = a.shape.width;
  const int64_t chunk_rows = tiled.tiling.chunk_rows;
  const int64_t column = finish_column();
  const int64_t chunks = column < width ? tiled.tiling.chunks : 0;
  const double pivot = load<1>(a.x, column, column < width)[0];
  Array<double, 2> sums{};
#pragma unroll 4
  for (int64_t chunk = thread_index() / kFinishColumns; chunk < chunks; chunk += kFinishStep) {
    const int64_t first = chunk * chunk_rows;
    const auto rows =
        static_cast<double>(a.shape.rows - first < chunk_rows ? a.shape.rows - first : chunk_rows);
    const double sum = a.scratch[(2 * chunk * width) + column];
    const double squares = a.scratch[(((2 * chunk) + 1) * width) + column];
    const double shift = load<1>(a.x, (first * width) + column)[0] - pivot;
    sums[0] += sum + (rows * shift);
    sums[1] += squares + (shift * ((2 * sum) + (rows * shift)));
  }
  sums = finish_sums(sums);
  if (thread_index() >= kFinishColumns || column >= width) return;
  const auto rows = static_cast<double>(a.shape.rows);
  const double offset = sums[0] / rows;
  const auto mean = static_cast<float>(pivot + offset);
  const auto spread = static_cast<float>((sums[1] / rows) - (offset * offset));
  const float variance = spread < 0 ? 0 : spread;
  const float inverse = 1 / sqrtf(variance + a.epsilon);
  a.terms[(kMean * width) + column] = mean;
  a.terms[(kInverseDeviation * width) + column] = inverse;
  a.terms[(kScale * width) + column] = a.weight[column] * inverse;
  a.terms[(kBias * width) + column] = a.bias[column];
  const float unbiased = variance * (static_cast<float>(a.shape.rows) / static_cast<float>(a.shape.rows - 1));
  a.running_mean[column] += a.momentum * (mean - a.running_mean[column]);
  a.running_var[column] += a.momentum * (unbiased - a.running_var[column]);
}

template <int N>
struct Terms {
  Pack<N> mean;
  Pack<N> scale;
  Pack<N> bias;
};

template <int N>
DTRAIN_DEVICE Terms<N> load_terms(const float* terms, int64_t width, const Tile& tile) {
  return {load<N>(floats(terms), (kMean * width) + tile.column, tile.inside),
          load<N>(floats(terms), (kScale * width) + tile.column, tile.inside),
          load<N>(floats(terms), (kBias * width) + tile.column, tile.inside)};
}

template <int N>
DTRAIN_DEVICE Pack<N> normalised(const Terms<N>& terms, const Pack<N>& x, Pack<N> residual) {
#pragma unroll
  for (int i = 0; i < N; ++i) residual[i] += ((x[i] - terms.mean[i]) * terms.scale[i]) + terms.bias[i];
  return residual;
}

template <int N>
static __global__ void __launch_bounds__(kThreads) normalise_kernel(const Tiled<BatchNorm> tiled) {
  const BatchNorm& a = tiled.arguments;
  const int64_t width = a.shape.width;
  const Tile tile = tile_of<N>(a.shape, tiled.tiling);
  const Terms<N> terms = load_terms<N>(a.terms, width, tile);
  for (int64_t first = tile.row; first < tile.end; first += kNormRows * tile.step) {
    const Array<Raw<N>, kNormRows> x = fetch_rows<N, kNormRows>(a.x, width, tile, first);
    const Array<Raw<N>, kNormRows> residual = fetch_rows<N, kNormRows>(a.residual, width, tile, first);
#pragma unroll
    for (int r = 0; r < kNormRows; ++r) {
      const int64_t row = first + (r * tile.step);
      if (row >= tile.end) continue;
      const Pack<N> y = normalised(terms, unpack(x[r], a.x.type), unpack(residual[r], a.residual.type));
      store(a.y, (row * width) + tile.column, activated(a.activation, y));
    }
  }
}

/// Returns the gradient of the activation's input, given `grad`, the gradient of its output.
template <int N>
DTRAIN_DEVICE Pack<N> inner_gradient(const BatchNormBackward& a, const Terms<N>& terms, const Pack<N>& x,
                                     const Pack<N>& kept, const Pack<N>& grad) {
  if (a.activation == Activation::none) return grad;
  const bool kept_output = a.activation == Activation::relu && a.kept.data != nullptr;
  return activation_input_grad(a.activation, kept_output ? kept : normalised(terms, x, kept), grad);
}

/// Backward's scratch memory holds two coefficients for each channel, followed by the chunks' sums.
DTRAIN_DEVICE float* chunk_sums(const BatchNormBackward& a) { return a.scratch + (2 * a.shape.width); }

/// Sums g and g × (x − mean) over a chunk's rows, where g is the gradient of the activation's input.
template <int N>
static __global__ void __launch_bounds__(kThreads, kLeastBlocks)
    gradient_sums_kernel(const Tiled<BatchNormBackward> tiled) {
  const BatchNormBackward& a = tiled.arguments;
  const int64_t width = a.shape.width;
  const Tile tile = tile_of<N>(a.shape, tiled.tiling);
  const Terms<N> terms = load_terms<N>(a.terms, width, tile);
  Array<Pack<N>, 2> sums{};
  for (int64_t first = tile.row; first < tile.end; first += kNormRows * tile.step) {
    const Array<Raw<N>, kNormRows> raw_x = fetch_rows<N, kNormRows>(a.x, width, tile, first);
    const Array<Raw<N>, kNormRows> kept = fetch_rows<N, kNormRows>(a.kept, width, tile, first);
    const Array<Raw<N>, kNormRows> raw_grad = fetch_rows<N, kNormRows>(a.y_grad, width, tile, first);
#pragma unroll
    for (int r = 0; r < kNormRows; ++r) {
      const int64_t row = first + (r * tile.step);
      if (row >= tile.end) continue;
      const Pack<N> x = unpack(raw_x[r], a.x.type);
      const Pack<N> grad =
          inner_gradient(a, terms, x, unpack(kept[r], a.kept.type), unpack(raw_grad[r], a.y_grad.type));
      store(a.residual_grad, (row * width) + tile.column, grad);
#pragma unroll
      for (int i = 0; i < N; ++i) {
        sums[0][i] += grad[i];
        sums[1][i] += grad[i] * (x[i] - terms.mean[i]);
      }
    }
  }
  write_partials(sums, tile, tiled.tiling.lanes, width, chunk_sums(a));
}

static __global__ void __launch_bounds__(kThreads, kLeastBlocks)
    slopes_kernel(const Tiled<BatchNormBackward> tiled) {
  const BatchNormBackward& a = tiled.arguments;
  const int64_t width = a.shape.width;
  const Pack<2> totals = total_of<2>({chunk_sums(a), tiled.tiling.chunks, width, width, nullptr, nullptr});
  const int64_t column = finish_column();
  if (thread_index() >= kFinishColumns || column >= width) return;
  const float inverse = a.terms[(kInverseDeviation * width) + column];
  const auto rows = static_cast<float>(a.shape.rows);
  a.scratch[column] = totals[0] / rows;
  a.scratch[width + column] = totals[1] * inverse * inverse / rows;
  if (a.bias_grad != nullptr) a.bias_grad[column] += totals[0];
  if (a.weight_grad != nullptr) a.weight_grad[column] += totals[1] * inverse;
}

template <int N>
static __global__ void __launch_bounds__(kThreads, kLeastBlocks)
    normalise_backward_kernel(const Tiled<BatchNormBackward> tiled) {
  const BatchNormBackward& a = tiled.arguments;
  const int64_t width = a.shape.width;
  const Tile tile = tile_of<N>(a.shape, tiled.tiling);
  const Terms<N> terms = load_terms<N>(a.terms, width, tile);
  const Pack<N> along_ones = load<N>(floats(a.scratch), tile.column, tile.inside);
  const Pack<N> along_x = load<N>(floats(a.scratch), width + tile.column, tile.inside);
  for (int64_t first = tile.row; first < tile.end; first += kNormRows * tile.step) {
    const Array<Raw<N>, kNormRows> raw_x = fetch_rows<N, kNormRows>(a.x, width, tile, first);
    const Array<Raw<N>, kNormRows> raw_grad = fetch_rows<N, kNormRows>(a.y_grad, width, tile, first);
#pragma unroll
    for (int r = 0; r < kNormRows; ++r) {
      const int64_t row = first + (r * tile.step);
      if (row >= tile.end) continue;
      const Pack<N> x = unpack(raw_x[r], a.x.type);
      Pack<N> grad = inner_gradient(a, terms, x, Pack<N>{}, unpack(raw_grad[r], a.y_grad.type));
#pragma unroll
      for (int i = 0; i < N; ++i) {
        grad[i] = (grad[i] - along_ones[i] - ((x[i] - terms.mean[i]) * along_x[i])) * terms.scale[i];
      }
      store(a.x_grad, (row * width) + tile.column, grad);
    }
  }
}

static Tiling tiling_for_sums(Shape shape) { return tiling_of(shape, 16, 8, 512); }
static Tiling tiling_for_elements(Shape shape) { return tiling_of(shape, kWarp, 4, 4096); }

static int64_t batch_norm_scratch(Shape shape) {
  return 2 * shape.width * (tiling_for_sums(shape).chunks + 1);
}

static void batch_norm(const BatchNorm& a, Stream stream) {
  const Tiled<BatchNorm> sums{a, tiling_for_sums(a.shape)};
  const Tiled<BatchNorm> elements{a, tiling_for_elements(a.shape)};
  const int pack = sums.tiling.pack;
  launch(pack == 1 ? moments_kernel<1> : moments_kernel<kPack>, sums.tiling.blocks(), kThreads,
         2 * kThreads * pack, stream, sums);
  launch(terms_kernel, divide_up(a.shape.width, kFinishColumns), kThreads, 4 * kThreads, stream, sums);
  launch(pack == 1 ? normalise_kernel<1> : normalise_kernel<kPack>, elements.tiling.blocks(), kThreads, 0,
         stream, elements);
}

static void batch_norm_backward(const BatchNormBackward& a, Stream stream) {
  const Tiled<BatchNormBackward> sums{a, tiling_for_sums(a.shape)};
  Tiled<BatchNormBackward> elements{a, tiling_for_elements(a.shape)};
  if (a.kept.data != nullptr) {
    // `residual_grad` already holds the gradient before the activation, so the last kernel reads just that.
    elements.arguments.activation = Activation::none;
    elements.arguments.y_grad = a.residual_grad;
  }
  const int pack = sums.tiling.pack;
  launch(pack == 1 ? gradient_sums_kernel<1> : gradient_sums_kernel<kPack>, sums.tiling.blocks(), kThreads,
         2 * kThreads * pack, stream, sums);
  launch(slopes_kernel, divide_up(a.shape.width, kFinishColumns), kThreads, 2 * kThreads, stream, sums);
  launch(pack == 1 ? normalise_backward_kernel<1> : normalise_backward_kernel<kPack>,
         elements.tiling.blocks(), kThreads, 0, stream, elements);
}

}  // namespace dtrain::ops::cuda_kernels
