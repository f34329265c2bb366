// Fused dropout, residual addition and LayerNorm. The mask is never stored: backward recomputes its hashes.
#pragma once

#include "reduce.cuh"

namespace dtrain::ops::cuda_kernels {

/// The inputs of the dropout hash: a sample's key, and the index of an element within that sample.
struct MaskPlace {
  uint64_t key;
  uint32_t index;
};

DTRAIN_DEVICE MaskPlace mask_place(const Branch& branch, int64_t at) {
  if (branch.threshold == 0) return {0, 0};
  const uint64_t sample = static_cast<uint64_t>(at) / static_cast<uint64_t>(branch.sample_size);
  return {(*branch.key ^ branch.salt) + (sample * 0x9e3779b97f4a7c15ULL),
          static_cast<uint32_t>(at - (sample * branch.sample_size))};
}

/// Applies dropout to the pack that is `offset` elements past `place`, with the same hash as the CPU kernels.
template <int N>
DTRAIN_DEVICE Pack<N> masked(const Branch& branch, MaskPlace place, int offset, Pack<N> pack) {
  if (branch.threshold == 0) {
#pragma unroll
    for (int i = 0; i < N; ++i) pack[i] *= branch.scale;
    return pack;
  }
#pragma unroll
  for (int i = 0; i < N; ++i) {
    uint32_t x = place.index + static_cast<uint32_t>(offset + i) + static_cast<uint32_t>(place.key);
    x = (x ^ (x >> 16)) * 0x7feb352dU;
    x ^= static_cast<uint32_t>(place.key >> 32);
    x = (x ^ (x >> 15)) * 0x846ca68bU;
    pack[i] *= (x ^ (x >> 16)) < branch.threshold ? 0.0F : branch.scale;
  }
  return pack;
}

template <int N>
DTRAIN_DEVICE Pack<N> residual_sum(const DropoutNorm& a, MaskPlace place, int offset, const Raw<N>& x,
                                   const Raw<N>& residual) {
  Pack<N> sum = masked(a.branch, place, offset, activated(a.branch.activation, unpack(x, a.branch.x.type)));
  const Pack<N> added = unpack(residual, a.residual.type);
#pragma unroll
  for (int i = 0; i < N; ++i) sum[i] += added[i];
  return sum;
}

/// Writes the gradients of the residual and of the dropout's input, given the gradient of their sum.
template <int N>
DTRAIN_DEVICE void store_gradients(const DropoutNormBackward& a, MaskPlace place, int offset, int64_t at,
                                   const Pack<N>& grad) {
  const Pack<N> x = load<N>(a.branch.x, at, a.branch.activation != Activation::none);
  store(a.residual_grad, at, grad);
  store(a.x_grad, at, activation_input_grad(a.branch.activation, x, masked(a.branch, place, offset, grad)));
}

template <int N>
static __global__ void __launch_bounds__(kThreads) dropout_kernel(const DropoutNorm a) {
  const int64_t at = index_in_grid() * N;
  if (at >= a.shape.rows * a.shape.width) return;
  const Raw<N> x = fetch<N>(a.branch.x, at);
  const Raw<N> residual = fetch<N>(a.residual, at);
  store(a.sum, at, residual_sum(a, mask_place(a.branch, at), 0, x, residual));
}

template <int N>
static __global__ void __launch_bounds__(kThreads) dropout_backward_kernel(const DropoutNormBackward a) {
  const int64_t at = index_in_grid() * N;
  if (at >= a.shape.rows * a.shape.width) return;
  const Raw<N> grad = fetch<N>(a.sum_grad, at);
  const MaskPlace place = mask_place(a.branch, at);
  store_gradients(a, place, 0, at, unpack(grad, a.sum_grad.type));
}

/// A LayerNorm kernel's arguments. `lanes` threads share a row, and each keeps P packs of it in registers.
template <class Arguments>
struct RowArguments {
  Arguments arguments;
  int lanes;
};

/// The columns of one row that a thread handles. `width` is 0 if the row is past the end of the matrix.
struct RowPart {
  int64_t row;
  int64_t start;
  int width;
  int first_column;
  int stride;

  [[nodiscard]] __device__ __forceinline__ int column(int p) const { return first_column + (p * stride); }
  [[nodiscard]] __device__ __forceinline__ bool has(int p) const { return column(p) < width; }
  [[nodiscard]] __device__ __forceinline__ int64_t at(int p) const { return start + column(p); }
};

template <int N>
DTRAIN_DEVICE RowPart row_part(Shape shape, int lanes, int64_t first_row) {
  const int64_t row = first_row + (thread_index() / lanes);
  return {row, row * shape.width, row < shape.rows ? static_cast<int>(shape.width) : 0,
          (thread_index() % lanes) * N, lanes * N};
}

template <int N, int P>
DTRAIN_DEVICE Array<Raw<N>, P> fetch_part(Values values, const RowPart& part) {
  Array<Raw<N>, P> raw;
#pragma unroll
  for (int p = 0; p < P; ++p) raw[p] = fetch<N>(values, part.at(p), part.has(p));
  return raw;
}

template <int N, int P>
static __global__ void __launch_bounds__(kThreads)
    layer_norm_kernel(const RowArguments<DropoutNorm> by_rows) {
  const DropoutNorm& a = by_rows.arguments;
  const int lanes = by_rows.lanes;
  const RowPart part = row_part<N>(a.shape, lanes, block_index() * (kThreads / lanes));
  const Array<Raw<N>, P> x = fetch_part<N, P>(a.branch.x, part);
  const Array<Raw<N>, P> residual = fetch_part<N, P>(a.residual, part);
  const MaskPlace place = mask_place(a.branch, part.start);
  const float share_of_row = 1 / static_cast<float>(a.shape.width);

  Array<Pack<N>, P> sum{};
  Pack<1> total{};
#pragma unroll
  for (int p = 0; p < P; ++p) {
    if (!part.has(p)) continue;
    sum[p] = residual_sum(a, place, part.column(p), x[p], residual[p]);
    store(a.sum, part.at(p), sum[p]);
    // Round the sum to its stored dtype, so that forward normalises the same values that backward will read.
    sum[p] = unpack(repack(sum[p], a.sum.type), a.sum.type);
#pragma unroll
    for (int i = 0; i < N; ++i) total[0] += sum[p][i];
  }
  const float mean = across_lanes<Sum>(total, lanes, shared_floats())[0] * share_of_row;

  Pack<1> squares{};
#pragma unroll
  for (int p = 0; p < P; ++p) {
    if (!part.has(p)) continue;
#pragma unroll
    for (int i = 0; i < N; ++i) squares[0] += (sum[p][i] - mean) * (sum[p][i] - mean);
  }
  const float inverse = rsqrtf(
      (across_lanes<Sum>(squares, lanes, shared_floats() + kSharedPerValue)[0] * share_of_row) + a.epsilon);

#pragma unroll
  for (int p = 0; p < P; ++p) {
    if (!part.has(p)) continue;
    const Pack<N> weight = load<N>(floats(a.weight), part.column(p));
    Pack<N> normal = load<N>(floats(a.bias), part.column(p));
#pragma unroll
    for (int i = 0; i < N; ++i) normal[i] += (sum[p][i] - mean) * inverse * weight[i];
    store(a.normal, part.at(p), normal);
  }
  if (part.first_column == 0 && part.has(0)) {
    a.moments[2 * part.row] = mean;
    a.moments[(2 * part.row) + 1] = inverse;
  }
}

/// A thread's partial sums over its rows: P packs of the weight's gradient, then P of the bias's.
template <int N, int P>
using NormSums = Array<Pack<N>, 2 * P>;

template <int N, int P>
DTRAIN_DEVICE void row_backward(const DropoutNormBackward& a, const RowPart& part, int lanes, float* shared,
                                NormSums<N, P>& sums) {
  const Array<Raw<N>, P> raw_sum = fetch_part<N, P>(a.sum, part);
  const Array<Raw<N>, P> raw_grad = fetch_part<N, P>(a.normal_grad, part);
  const Array<Raw<N>, P> passed = fetch_part<N, P>(a.sum_grad, part);
  const float mean = part.has(0) ? a.moments[2 * part.row] : 0;
  const float inverse = part.has(0) ? a.moments[(2 * part.row) + 1] : 0;
  const MaskPlace place = mask_place(a.branch, part.start);

  Array<Pack<N>, P> normal;
  Array<Pack<N>, P> grad;
  Pack<2> along{};
#pragma unroll
  for (int p = 0; p < P; ++p) {
    const Pack<N> weight = load<N>(floats(a.weight), part.column(p), part.has(p));
    normal[p] = unpack(raw_sum[p], a.sum.type);
    grad[p] = unpack(raw_grad[p], a.normal_grad.type);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      normal[p][i] = (normal[p][i] - mean) * inverse;
      sums[p][i] += grad[p][i] * normal[p][i];
      sums[P + p][i] += grad[p][i];
      grad[p][i] *= weight[i];
      along[0] += grad[p][i];
      along[1] += grad[p][i] * normal[p][i];
    }
  }
  along = across_lanes<Sum>(along, lanes, shared);
  const float share_of_row = 1 / static_cast<float>(a.shape.width);
#pragma unroll
  for (int p = 0; p < P; ++p) {
    if (!part.has(p)) continue;
    Pack<N> total = unpack(passed[p], a.sum_grad.type);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      total[i] += (grad[p][i] - ((along[0] + (normal[p][i] * along[1])) * share_of_row)) * inverse;
    }
    store_gradients(a, place, part.column(p), part.at(p), total);
  }
}

template <int N, int P>
constexpr int kNormSumFloats = 2 * P * N * kThreads;

/// Each block writes its partial sums of the parameters' gradients to `scratch`, which is [blocks, 2, width].
template <int N, int P>
static __global__ void __launch_bounds__(kThreads, kLeastBlocks)
    layer_norm_backward_kernel(const RowArguments<DropoutNormBackward> by_rows) {
  const DropoutNormBackward& a = by_rows.arguments;
  const int lanes = by_rows.lanes;
  const int block_rows = kThreads / lanes;
  NormSums<N, P> sums{};
  int shared_offset = 0;
  for (int64_t row = block_index() * block_rows; row < a.shape.rows; row += grid_blocks() * block_rows) {
    row_backward<N, P>(a, row_part<N>(a.shape, lanes, row), lanes,
                       shared_floats() + kNormSumFloats<N, P> + shared_offset, sums);
    shared_offset = (2 * kSharedPerValue) - shared_offset;
  }
#pragma unroll
  for (int slot = 0; slot < 2 * P; ++slot) share(sums[slot], slot);
  __syncthreads();
  const int width = static_cast<int>(a.shape.width);
  const int columns = lanes * N;
  for (int i = thread_index(); i < 2 * width; i += kThreads) {
    const int column = i % width;
    a.scratch[(block_index() * 2 * width) + i] =
        column_sum<N>((i / width * P) + (column / columns), column % columns, columns);
  }
}

struct NormLayout {
  int pack;
  int packs;
  int lanes;
  int64_t blocks;
  /// Backward uses fewer blocks than forward, since each block writes partial sums that must then be added.
  int64_t backward_blocks;
};

static NormLayout norm_layout(Shape shape) {
  const int pack = shape.width % kPack == 0 ? kPack : 1;
  const int wide_packs = shape.width > int64_t{kWarp} * kPack ? 2 : 1;
  const int packs = pack == 1 ? 4 : wide_packs;
  const int lanes = power_of_two(divide_up(shape.width / pack, packs), kThreads);
  const int64_t blocks = divide_up(shape.rows, kThreads / lanes);
  return {pack, packs, lanes, blocks, at_most(blocks, 256)};
}

static int64_t layer_norm_scratch(Shape shape) {
  return norm_layout(shape).backward_blocks * 2 * shape.width;
}

template <class Arguments>
static void launch_elementwise(void (*by_packs)(Arguments), void (*singly)(Arguments), const Arguments& a,
                               Stream stream) {
  const int64_t size = a.shape.rows * a.shape.width;
  const bool packs = a.shape.width % kPack == 0;
  launch(packs ? by_packs : singly, divide_up(packs ? size / kPack : size, kThreads), kThreads, 0, stream, a);
}

static void dropout_norm(const DropoutNorm& a, Stream stream) {
  if (a.weight == nullptr) return launch_elementwise(dropout_kernel<kPack>, dropout_kernel<1>, a, stream);
  const NormLayout layout = norm_layout(a.shape);
  const auto by_packs = layout.packs == 1 ? layer_norm_kernel<kPack, 1> : layer_norm_kernel<kPack, 2>;
  launch(layout.pack == 1 ? layer_norm_kernel<1, 4> : by_packs, layout.blocks, kThreads, 2 * kSharedPerValue,
         stream, RowArguments<DropoutNorm>{a, layout.lanes});
}

static void dropout_norm_backward(const DropoutNormBackward& a, Stream stream) {
  if (a.weight == nullptr) {
    return launch_elementwise(dropout_backward_kernel<kPack>, dropout_backward_kernel<1>, a, stream);
  }
  const NormLayout layout = norm_layout(a.shape);
  const auto by_packs =
      layout.packs == 1 ? layer_norm_backward_kernel<kPack, 1> : layer_norm_backward_kernel<kPack, 2>;
  launch(layout.pack == 1 ? layer_norm_backward_kernel<1, 4> : by_packs, layout.backward_blocks, kThreads,
         (2 * layout.packs * layout.pack * kThreads) + (4 * kSharedPerValue), stream,
         RowArguments<DropoutNormBackward>{a, layout.lanes});
  if (a.weight_grad == nullptr && a.bias_grad == nullptr) return;
  add_partials<2>(
      {a.scratch, layout.backward_blocks, a.shape.width, a.shape.width, a.weight_grad, a.bias_grad}, stream);
}

}  // namespace dtrain::ops::cuda_kernels
