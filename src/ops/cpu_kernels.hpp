#pragma once

#include "dtrain/ops/activation.hpp"

/// Single-threaded CPU kernels on raw floats. The code in src/ops/cpu adds tensors, threads and autograd.
namespace dtrain::ops::cpu::kernels {

/// The floats in the widest vector, AVX-512's. The few kernels that say so need widths that are a multiple.
constexpr int64_t kWidthMultiple = 16;

/// A matrix with any strides. A row stride of 1 reads row-major memory as its transpose.
struct StridedMatrix {
  const float* values;
  int64_t row_stride;
  int64_t column_stride = 1;
};

template <class Float>
struct RowMajorMatrix {
  Float* values;
  int64_t row_stride;
};
using ConstMatrix = RowMajorMatrix<const float>;
using MutableMatrix = RowMajorMatrix<float>;

/// A matrix multiply: c[m, n] = a[m, k] b[k, n] + bias[n], then ReLU if asked. One stride of `a` and one of
/// `b` is 1.
struct Matmul {
  int64_t m, n, k;
  StridedMatrix a, b;
  MutableMatrix c;
  const float* bias = nullptr;
  bool relu = false;
  /// Whether to add to the present contents of `c`, instead of to the bias.
  bool accumulate = false;
};

/// The most floats in a packed block of `b`, and in a packed band of `a`. Together they fill a huge page.
constexpr int64_t kPackedBlock = 128 << 10;
constexpr int64_t kPackedBand = 384 << 10;

/// A dropout mask. Each element's factor is 0 or `scale`, by a hash of `key` and the element's index.
struct HashedMask {
  uint64_t key;
  /// Elements whose 32-bit hash is below this are dropped.
  uint32_t threshold;
  float scale;
};

/// Attention computes the scores of this many queries and keys at a time.
constexpr int64_t kQueryBlock = 64;
constexpr int64_t kKeyBlock = 66;

/// One attention head of one sequence.
struct Head {
  int64_t queries, keys, size;
  /// Keys at this index and beyond are padding.
  int64_t real_keys;
  bool causal;
  ConstMatrix q, k, v;
  /// What is added to the scores, [queries, keys]. Its values are null if there is nothing.
  ConstMatrix mask;
  float scale;
  /// The dropout of the weights, whose threshold is 0 for none. This head's indices in that mask begin at
  /// `first_weight`, and count padded keys too.
  HashedMask dropout;
  int64_t first_weight, weights_per_query;
  /// What forward writes for backward to read, in rows of whole vectors: two terms of each query's softmax
  /// as [2, queries], or for short attention the weights as [queries, keys].
  MutableMatrix kept;
  /// The kernel takes every `parts`-th block of queries, from block `part` on.
  int64_t part, parts;
  /// Memory for (4 × keys + 5 × kQueryBlock) rows of `size` floats in whole vectors, and two blocks of
  /// scores.
  float* scratch;
};

/// A head's output and its gradient, and where its inputs' gradients go. `dmask.values` may be null.
struct HeadGradients {
  ConstMatrix out, grad;
  MutableMatrix dq, dk, dv, dmask;
};

struct AttentionKernels {
  void (*forward)(const Head&, MutableMatrix out);
  void (*backward)(const Head&, const HeadGradients&);
};

struct Rows {
  int64_t count, width;
};

/// One channels-last image `x`, and the per-channel terms that make its BatchNorm x × scale + shift.
struct Image {
  int64_t height, width, channels;
  const float* x;
  const float *scale, *shift;
};

/// The activation that follows a BatchNorm, and the gradient of its output.
struct ActivationGradient {
  Activation activation;
  const float* grad;
  /// The activation's output, if a residual was added before a ReLU and x cannot give its input. Else null.
  const float* y;
};

/// Winograd's convolution makes its output in 4×4 tiles, each from 36 multiplications: one in each plane.
constexpr int64_t kTileSide = 4;
constexpr int64_t kPlanes = 36;

/// The kPlanes matrices of a Winograd transform. `row` and `plane` are the strides of a row and a matrix.
struct PlanesView {
  float* values;
  int64_t row, plane;
};

/// `count` consecutive Winograd tiles of a channels-last batch, from tile `first` on. Tiles are numbered
/// across, then down, then by image. Each tile has one row in every plane.
struct Tiles {
  int64_t height, width, channels;
  int64_t first, count;
  PlanesView planes;
};

/// A matrix of 3×3 filters. `row` is the stride of its rows, and `tap` that of a filter's nine weights.
struct Filters {
  int64_t rows, columns;
  int64_t row, tap;
  PlanesView planes;
};

/// The shape of one row of logits, which is padded from `classes` to `width`, a multiple of kWidthMultiple,
/// and the label smoothing.
struct LogitsRow {
  int64_t classes, width;
  float smoothing;
};

/// One channels-last sequence for a depthwise filter. `padded` has frames + taps + kWidthMultiple - 1 rows.
struct DepthwiseInput {
  int64_t frames, channels, taps;
  const float* padded;
};

/// All the kernels, as compiled for one instruction set.
struct Kernels {
  const char* name;
  /// Multiplies matrices where they lie. `b` must be row-major, and `n` a multiple of kWidthMultiple.
  void (*multiply)(const Matmul&);
  /// Multiplies matrices of any shape. `scratch` has room for kPackedBlock + kPackedBand floats.
  void (*multiply_packed)(const Matmul&, float* scratch);
  /// Transposes in[rows, columns] into out[columns, rows].
  void (*transpose)(Rows, ConstMatrix in, MutableMatrix out);
  void (*copy_rows)(Rows, ConstMatrix in, MutableMatrix out);
  void (*sum_rows)(Rows, ConstMatrix in, float* out);
  /// Computes sum += x.
  void (*add)(int64_t size, const float* x, float* sum);
  void (*activate)(Activation, int64_t size, const float* x, float* y);
  /// For ReLU, the output may be passed as `x`. `dx` and `grad` may be the same memory.
  void (*activate_backward)(Activation, int64_t size, const float* x, const float* grad, float* dx);
  /// GLU: a row of `x` is twice as wide as one of `y`, and y = first half × sigmoid(second half) × factor.
  void (*gate)(Rows, const float* x, const float* factors, float* y);
  void (*gate_backward)(Rows, const float* x, const float* factors, const float* grad, float* dx);
  void (*gelu)(bool approximate, int64_t size, const float* x, float* y);
  void (*gelu_backward)(bool approximate, int64_t size, const float* x, const float* grad, float* dx);
  /// Computes y = silu(gate) × values.
  void (*swiglu)(int64_t size, const float* gate, const float* values, float* y);
  void (*swiglu_backward)(int64_t size, const float* gate, const float* values, const float* grad,
                          float* dgate, float* dvalues);
  /// Rotary embedding: rotates each head's two halves by the given angles, or back if `sign` is -1.
  void (*rotate)(Rows heads, const float* cosines, const float* sines, float sign, const float* x, float* y);
  /// Computes out = residual + x × mask for the elements [begin, end). `residual` may be null.
  void (*dropout)(HashedMask, int64_t begin, int64_t end, const float* x, const float* residual, float* out);
  AttentionKernels blocked_attention;
  /// It takes at most kQueryBlock queries and keys, or under kWidthMultiple queries. It needs no `out` in
  /// backward, and takes no `mask`, and only a multiple of kWidthMultiple as `size`.
  AttentionKernels short_attention;
  /// LayerNorm of each row. `moments` receives each row's mean and reciprocal standard deviation. With a
  /// null `bias` it is RMSNorm, which takes the mean to be 0.
  void (*layer_norm)(Rows, float epsilon, const float* x, const float* weight, const float* bias, float* y,
                     float* moments);
  /// LayerNorm's backward pass. `sums` receives the weight's gradient, followed by the bias's.
  void (*layer_norm_backward)(Rows, bool centered, const float* grad, const float* x, const float* weight,
                              const float* moments, float* dx, float* sums);
  /// Writes each column's mean to `moments`, followed by each column's sum of squared deviations.
  void (*column_moments)(Rows, const float* x, float* moments);
  /// Computes y = activation(BatchNorm(image) + residual). `residual` may be null.
  void (*normalise)(Image, Activation, const float* residual, float* y);
  /// Writes the gradient g of the activation's input, and to `sums` each channel's Σg, then its Σg(x − mean).
  void (*normalise_sums)(Image, ActivationGradient, const float* mean, float* g, float* sums);
  /// Computes BatchNorm's input gradient, dx = g × scale + x × slope + offset. `dx` may overwrite `g`.
  void (*normalise_backward)(Image, const float* g, const float* slope, const float* offset, float* dx);
  /// The forward pass, channel sums and input gradient of y = max_pool(relu(BatchNorm(image))).
  void (*pool)(const Image&, float* y);
  void (*pool_sums)(const Image&, const float* grad, const float* mean, float* sums);
  void (*pool_backward)(const Image&, const float* grad, const float* slope, const float* offset, float* dx);
  /// Returns the cross-entropy of one row of logits, and overwrites `row` with its gradient.
  float (*cross_entropy)(const LogitsRow&, int64_t label, float* row);
  /// Computes y[i] = bias + Σk weights[k] × padded[i + k] in each channel. `bias` may be null.
  void (*depthwise)(const DepthwiseInput&, const float* weights, const float* bias, float* y);
  /// The Winograd transforms: pixels and filters into planes, and multiplied planes back out to pixels. The
  /// channels must be a multiple of kWidthMultiple.
  void (*tiles_in)(Tiles, const float* x);
  void (*tiles_out)(Tiles, float* y);
  void (*tiles_out_backward)(Tiles, const float* grad);
  void (*filters_in)(Filters, const float* taps);
  void (*filters_in_backward)(Filters, float* taps);
};

extern const Kernels portable_kernels;
extern const Kernels avx2_kernels;
extern const Kernels avx512_kernels;

/// Returns the best kernels for this CPU, or those that DTRAIN_KERNELS names. Returns null for "aten".
const Kernels* selected();

}  // namespace dtrain::ops::cpu::kernels
