#pragma once

#include "dtrain/ops/activation.hpp"

/// CUDA kernels on raw device memory. They use no floating-point atomics, and their grids depend only on the
/// shape, so they are deterministic on any GPU. nvcc compiles this header as C++17.
namespace dtrain::ops::cuda_kernels {

enum class Type : uint8_t { f32, bf16, f16 };

/// A dense device array, aligned to `kAlignment` bytes. A kernel skips an array whose `data` is null.
struct Values {
  void* data = nullptr;
  Type type = Type::f32;
};

constexpr int64_t kAlignment = 16;
/// Rows of logits are padded to a multiple of this, which suits the tensor cores.
constexpr int64_t kClassMultiple = 64;
/// Each entry in the table of parameter groups covers this many consecutive weights.
constexpr int64_t kGroupFloats = 16;
/// The floats of scratch memory that `update` and `add_squares` need.
constexpr int64_t kSquaresScratch = 520;

/// A bias's gradient takes one kernel for up to this many rows, and two kernels for more.
constexpr int64_t kFewRows = 2048;

/// Whether the LayerNorm kernel can handle this width. It keeps a whole row in one block's registers.
constexpr bool layer_norm_fits(int64_t width) { return width <= (width % 8 == 0 ? 4096 : 1024); }

struct Shape {
  int64_t rows = 0;
  int64_t width = 0;
};

struct CrossEntropy {
  /// The shape of the logits. Its width includes the padding after the last class.
  Shape shape;
  int64_t classes = 0;
  /// Backward replaces the logits with their gradient, and their padding with zeros.
  Values logits;
  /// One label for each row. A label that is out of range gives a loss of NaN.
  const int64_t* labels = nullptr;
  int64_t ignored = 0;
  float smoothing = 0;
  /// Forward writes each row's loss and log-sum-exp. Backward reads the log-sum-exps.
  float* losses = nullptr;
  float* log_sums = nullptr;
  /// The gradient of the summed loss, which backward multiplies by.
  const float* upstream = nullptr;
};

/// The branch dropout(activation(x)) that is added to a residual. Each element's factor is 0 or `scale`, by a
/// hash of the key, the sample, and the element's index within the sample.
struct Branch {
  Values x;
  Activation activation = Activation::none;
  /// The dropout key, on the device. The kernel does not read it if `threshold` is 0.
  const uint64_t* key = nullptr;
  uint64_t salt = 0;
  /// Elements whose 32-bit hash is below this are dropped.
  uint32_t threshold = 0;
  float scale = 1;
  /// The number of elements in one sample, which must be a whole number of rows.
  int64_t sample_size = 1;
};

/// Computes sum = residual + branch and normal = LayerNorm(sum). With a null weight, only the sum.
struct DropoutNorm {
  Shape shape;
  Branch branch;
  Values residual;
  const float* weight = nullptr;
  const float* bias = nullptr;
  float epsilon = 0;
  Values sum;
  Values normal;
  /// Receives each row's mean and reciprocal standard deviation, for backward.
  float* moments = nullptr;
};

struct DropoutNormBackward {
  Shape shape;
  /// Backward reads `branch.x` only if the branch has an activation.
  Branch branch;
  /// `sum_grad` may be null if there is a `weight`. Without one, the fields up to `scratch` are unused.
  Values sum_grad;
  const float* weight = nullptr;
  Values normal_grad;
  Values sum;
  const float* moments = nullptr;
  float* scratch = nullptr;
  Values x_grad;
  Values residual_grad;
  /// The kernel adds to `weight_grad` and `bias_grad`, rather than overwriting them.
  float* weight_grad = nullptr;
  float* bias_grad = nullptr;
};

/// Computes y = activation(BatchNorm(x) + residual) in training. A row is a pixel, and a column a channel.
struct BatchNorm {
  Shape shape;
  Activation activation = Activation::none;
  Values x;
  Values residual;
  Values y;
  const float* weight = nullptr;
  const float* bias = nullptr;
  float* running_mean = nullptr;
  float* running_var = nullptr;
  float momentum = 0;
  float epsilon = 0;
  /// Forward leaves `kBatchNormTerms` floats for each channel here, for backward.
  float* terms = nullptr;
  float* scratch = nullptr;
};

constexpr int64_t kBatchNormTerms = 4;

struct BatchNormBackward {
  Shape shape;
  Activation activation = Activation::none;
  Values x;
  /// Set only if a residual was added before an activation: y for ReLU, and the residual for SiLU.
  Values kept;
  Values y_grad;
  const float* terms = nullptr;
  float* scratch = nullptr;
  Values x_grad;
  /// The kernel writes `residual_grad` only if `kept` is set. Otherwise a residual's gradient is `y_grad`.
  Values residual_grad;
  /// The kernel adds to `weight_grad` and `bias_grad`, rather than overwriting them.
  float* weight_grad = nullptr;
  float* bias_grad = nullptr;
};

/// Casts a linear layer's weight and bias to the matmul dtype, and pads them with zeros.
struct CastParameters {
  /// The weight's shape before padding. The cast weight has `padded_rows` rows.
  Shape shape;
  int64_t padded_rows = 0;
  const float* weight = nullptr;
  const float* bias = nullptr;
  Values cast_weight;
  Values cast_bias;
};

/// Adds the first `outputs` column sums of a linear layer's output gradient to `bias_grad`.
struct BiasGradient {
  Shape shape;
  int64_t outputs = 0;
  Values grad;
  /// If `relu_output` is set, `grad` first goes through ReLU's backward, and `masked` receives the result.
  Values relu_output;
  Values masked;
  float* scratch = nullptr;
  float* bias_grad = nullptr;
};

enum class Rule : uint8_t { sgd, adam, adamw };

struct Group {
  float weight_decay;
  /// The group's learning rate, as a multiple of the scheduled one.
  float lr_factor;
};

/// An optimizer step: clips, updates the weights and their moving average, and zeroes the gradient. If the
/// gradient's norm is not finite, the kernel only zeroes the gradient.
struct Update {
  Rule rule = Rule::sgd;
  /// The number of floats in each flat buffer, which must be a multiple of `kGroupFloats`.
  int64_t size = 0;
  float* weights = nullptr;
  float* gradient = nullptr;
  /// Adam's first and second moments. SGD uses only the first, and only if it has momentum.
  float* first_moment = nullptr;
  float* second_moment = nullptr;
  const Group* groups = nullptr;

  double beta1 = 0;
  double beta2 = 0;
  float epsilon = 0;
  bool nesterov = false;
  /// The largest gradient norm allowed, or 0 for no clipping.
  float max_grad_norm = 0;

  /// The pointers from `lr` to `applied` are to scalars on the device. `loss_scale` may be null.
  const float* lr = nullptr;
  const float* denominator = nullptr;
  const float* loss_scale = nullptr;
  const float* must_be_finite = nullptr;
  float* steps = nullptr;
  float* norm = nullptr;
  bool* applied = nullptr;

  /// The total weight of the steps in the moving average. If it is null, there is no moving average.
  float* total_weight = nullptr;
  float average_decay = 0;
  float* average = nullptr;

  /// The sum of the squares of the whole gradient, on the device. If it is null, the kernel works it out.
  const float* squares = nullptr;
  /// Whether this launch takes a further piece of the same step, with the last launch's `scratch`.
  bool continues = false;
  float* scratch = nullptr;
};

/// Computes *total += Σ values². The values may have any alignment, which does not change the result.
struct Squares {
  int64_t size = 0;
  const float* values = nullptr;
  float* total = nullptr;
  float* scratch = nullptr;
};

/// Adds round(values × scale) to `totals`, raises *peak to the largest |value| or NaN, and zeroes the values.
struct FixedPoint {
  int64_t size = 0;
  float* values = nullptr;
  float scale = 1;
  int64_t* totals = nullptr;
  float* peak = nullptr;
};

/// A `cudaStream_t`, as `void*` so that this header needs no CUDA header.
using Stream = void*;

/// The functions that launch the kernels. Each queues its kernels and returns. No shape may be empty.
struct Kernels {
  void (*cross_entropy)(const CrossEntropy&, Stream);
  void (*cross_entropy_backward)(const CrossEntropy&, Stream);
  void (*dropout_norm)(const DropoutNorm&, Stream);
  void (*dropout_norm_backward)(const DropoutNormBackward&, Stream);
  void (*batch_norm)(const BatchNorm&, Stream);
  void (*batch_norm_backward)(const BatchNormBackward&, Stream);
  void (*cast_parameters)(const CastParameters&, Stream);
  void (*bias_gradient)(const BiasGradient&, Stream);
  void (*update)(const Update&, Stream);
  void (*add_squares)(const Squares&, Stream);
  void (*add_fixed_point)(const FixedPoint&, Stream);

  /// The `_scratch` functions return how many floats of scratch memory their kernel needs for a shape.
  int64_t (*layer_norm_scratch)(Shape);
  int64_t (*batch_norm_scratch)(Shape);
  int64_t (*bias_gradient_scratch)(Shape);

  /// Returns why one of this thread's launches failed since the last call, or null.
  const char* (*take_error)();
};

/// Returns the kernels that this program was linked with: nvcc's, the tests' host build of them, or null.
const Kernels* linked();

}  // namespace dtrain::ops::cuda_kernels
