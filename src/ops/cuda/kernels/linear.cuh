// The kernels that a linear layer needs besides cuBLAS's matrix multiplies.
#pragma once

#include "reduce.cuh"

namespace dtrain::ops::cuda_kernels {

template <int N>
static __global__ void __launch_bounds__(kThreads) cast_parameters_kernel(const CastParameters a) {
  const int64_t index = index_in_grid();
  const int64_t at = index * N;
  if (at < a.padded_rows * a.shape.width) {
    store(a.cast_weight, at, load<N>(floats(a.weight), at, at < a.shape.rows * a.shape.width));
  }
  if (index < a.padded_rows) store(a.cast_bias, index, load<1>(floats(a.bias), index, index < a.shape.rows));
}

static void cast_parameters(const CastParameters& a, Stream stream) {
  const int pack = a.shape.width % kPack == 0 ? kPack : 1;
  launch(pack == 1 ? cast_parameters_kernel<1> : cast_parameters_kernel<kPack>,
         divide_up(a.padded_rows * a.shape.width / pack, kThreads), kThreads, 0, stream, a);
}

constexpr int kBiasRows = 4;

/// Sums the gradient's columns: into `bias_grad` if the rows form one chunk, else by chunk into `scratch`.
template <int N>
static __global__ void __launch_bounds__(kThreads, kLeastBlocks)
    bias_gradient_kernel(const Tiled<BiasGradient> tiled) {
  const BiasGradient& a = tiled.arguments;
  const int64_t width = a.shape.width;
  const Tile tile = tile_of<N>(a.shape, tiled.tiling);
  Array<Pack<N>, 1> sums{};
  for (int64_t first = tile.row; first < tile.end; first += kBiasRows * tile.step) {
    const Array<Raw<N>, kBiasRows> raw = fetch_rows<N, kBiasRows>(a.grad, width, tile, first);
    const Array<Raw<N>, kBiasRows> output = fetch_rows<N, kBiasRows>(a.relu_output, width, tile, first);
#pragma unroll
    for (int r = 0; r < kBiasRows; ++r) {
      const int64_t row = first + (r * tile.step);
      if (row >= tile.end) continue;
      Pack<N> grad = unpack(raw[r], a.grad.type);
      if (a.relu_output.data != nullptr) {
        grad = activation_input_grad(Activation::relu, unpack(output[r], a.relu_output.type), grad);
        store(a.masked, (row * width) + tile.column, grad);
      }
#pragma unroll
      for (int i = 0; i < N; ++i) sums[0][i] += grad[i];
    }
  }
  if (a.bias_grad == nullptr) return;
  if (tiled.tiling.chunks > 1) return write_partials(sums, tile, tiled.tiling.lanes, width, a.scratch);
  share(sums[0], 0);
  __syncthreads();
  const int columns = tiled.tiling.lanes * N;
  const int64_t column = tile.first_column + thread_index();
  if (thread_index() < columns && column < a.outputs) {
    a.bias_grad[column] += column_sum<N>(0, thread_index(), columns);
  }
}

/// A small batch gets narrow tiles and a single chunk of rows, so that no second kernel has to add chunks.
static Tiling bias_tiling(Shape shape) {
  return shape.rows <= kFewRows && shape.width % kPack == 0 ? tiling_of(shape, 2, 1, 1)
                                                            : tiling_of(shape, 16, 8, 512);
}

static int64_t bias_gradient_scratch(Shape shape) {
  const int64_t chunks = bias_tiling(shape).chunks;
  return chunks > 1 ? chunks * shape.width : 0;
}

static void bias_gradient(const BiasGradient& a, Stream stream) {
  const Tiling tiling = bias_tiling(a.shape);
  launch(tiling.pack == 1 ? bias_gradient_kernel<1> : bias_gradient_kernel<kPack>, tiling.blocks(), kThreads,
         kThreads * tiling.pack, stream, Tiled<BiasGradient>{a, tiling});
  if (tiling.chunks == 1 || a.bias_grad == nullptr) return;
  add_partials<1>({a.scratch, tiling.chunks, a.shape.width, a.outputs, a.bias_grad, nullptr}, stream);
}

}  // namespace dtrain::ops::cuda_kernels
