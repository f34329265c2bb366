#pragma once

#include <ATen/core/Tensor.h>

#include "dtrain/ops/activation.hpp"

/// The operations that models are built from. Each runs on dtrain's CPU or CUDA kernels if those support its
/// arguments, and otherwise on its ATen implementation, which the kernels are tested against.
namespace dtrain::ops {

constexpr double kNormEpsilon = 1e-5;
constexpr double kBatchNormMomentum = 0.1;
/// The CPU kernels are fastest on rows whose width is a multiple of this.
constexpr int64_t kFusedWidth = 16;

/// A batch of sequences without their padding: its real rows end to end, as a tensor of [1, rows, ...].
/// Layers that treat each row alike then do no work on padding. Dropout and attention are told of the
/// packing, and give the same results as on the padded batch.
struct Packing {
  /// The packing of sequences that are padded to `length`. Where the operations cannot take packed rows, as
  /// on a GPU, it leaves the batch as it is.
  static Packing of(const at::Tensor& lengths, int64_t length);

  [[nodiscard]] bool is_packed() const { return offsets.defined(); }
  /// The length, with padding, of the sequences in `x`.
  [[nodiscard]] int64_t padded_length(const at::Tensor& x) const { return is_packed() ? length : x.size(1); }
  /// Packs a tensor of [batch, length, ...].
  [[nodiscard]] at::Tensor pack(const at::Tensor& padded) const;
  /// Makes [batch, length, width] again, with zeros as padding.
  [[nodiscard]] at::Tensor unpack(const at::Tensor& packed) const;

  /// Each sequence's first row, and then the number of rows.
  at::Tensor offsets;
  /// Each row's index among the batch × length rows of the padded batch.
  at::Tensor rows;
  int64_t length = 0;
};

/// Which keys a query may attend to.
struct AttentionMask {
  /// Each sequence's length without padding, at least 1, as int64 [batch]. Undefined means no padding.
  at::Tensor lengths;
  /// Whether a query may attend only to keys up to its own position.
  bool causal = false;
  /// `lengths` as a mask of 0 and -inf to add to the scores, if `key_padding_mask` has computed it.
  at::Tensor additive;
  /// How the queries and the keys are packed. Either both are, or neither is.
  Packing queries, keys;
};

/// Hides all but the first `lengths` of `keys` keys. Build it once, and share it among a model's layers.
AttentionMask key_padding_mask(const at::Tensor& lengths, int64_t keys);

/// Combines BatchNorm's statistics across ranks, as SyncBatchNorm does.
class StatisticsReducer {
 public:
  virtual ~StatisticsReducer() = default;
  /// All-reduces (sums) a contiguous fp32 tensor in place.
  virtual void all_reduce_statistics(const at::Tensor& values) = 0;
};

struct BatchNormState {
  at::Tensor weight;
  at::Tensor bias;
  at::Tensor running_mean;
  at::Tensor running_var;
  /// If `reducer` is set, training normalises by the statistics of all ranks' batches.
  StatisticsReducer* reducer = nullptr;
  double momentum = kBatchNormMomentum;
  double epsilon = kNormEpsilon;
};

/// Decides which elements dropout keeps, by a hash of the key, the salt, the sample's index on the first
/// axis, and the element's index within the sample. So the mask does not depend on the device or on padding.
struct DropoutMask {
  /// A sample's key is that of the sample before it, plus this constant.
  static constexpr uint64_t kSampleStride = 0x9e3779b97f4a7c15;
  /// An element is dropped if its 32-bit hash is below the threshold for the dropout rate.
  static uint32_t threshold_of(double rate) { return static_cast<uint32_t>(rate * 0x1p32); }

  double rate = 0;
  /// One int64 on the device, so that a CUDA graph can be replayed with a new key. Unused if `rate` is 0.
  at::Tensor key;
  /// The salt is XORed with the key, so that dropout layers that share a key get different masks.
  int64_t salt = 0;
  /// The `offsets` of the samples, if the input's rows are packed.
  at::Tensor offsets;
};

struct LayerNormParameters {
  at::Tensor weight;
  at::Tensor bias;
  /// Whether only matrix multiplies read the output, so that a kernel may return it in autocast's dtype.
  bool feeds_matmul = false;
  double epsilon = kNormEpsilon;
};

/// The settings of `scaled_attention`, which are those of PyTorch's scaled_dot_product_attention.
struct AttentionOptions {
  AttentionMask visibility;
  /// Any further mask: booleans that say which keys are seen, or numbers that are added to the scores.
  at::Tensor dense_mask;
  double scale = 1;
  /// The dropout of the attention weights. A GPU's fused attention draws it from Torch's generator instead.
  DropoutMask dropout;
};

struct LayerNormOutput {
  at::Tensor sum;
  at::Tensor normalized;
};

/// Applies factor × activation(x) inside the dropout kernel, which saves a separate pass over memory.
struct BeforeDropout {
  Activation activation = Activation::none;
  double factor = 1;
};

/// The cosines and sines of rotary position embedding (RoPE). Each is [frames, head size / 2].
struct RotaryAngles {
  at::Tensor cosines;
  at::Tensor sines;
};

struct Labels {
  /// The class of each row, as int64.
  at::Tensor ids;
  /// Rows with this label have no loss.
  int64_t ignored = 0;
  double smoothing = 0;
};

at::Tensor activate(const at::Tensor& x, Activation activation);
/// Looks up rows of `table`. The row `padding_id` gets no gradient, and -1 means that all rows do.
at::Tensor embedding(const at::Tensor& table, const at::Tensor& ids, int64_t padding_id = -1);
at::Tensor linear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                  Activation activation = Activation::none);
at::Tensor layer_norm(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                      double epsilon = kNormEpsilon);
/// Returns weight × x ÷ √(mean(x²) + epsilon) along the last axis, in fp32.
at::Tensor rms_norm(const at::Tensor& x, const at::Tensor& weight, double epsilon);
/// GELU, exactly or with its approximation by tanh.
at::Tensor gelu(const at::Tensor& x, bool approximate);
/// Returns silu(gate) × values, the product in SwiGLU.
at::Tensor swiglu(const at::Tensor& gate, const at::Tensor& values);

/// Returns the cross-entropy of a linear layer's outputs, summed over the rows, in fp32. Here and in
/// `linear`, `bias` may be undefined.
at::Tensor linear_cross_entropy(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                                const Labels& labels);

/// Convolves each channel of [batch, frames, channels] along the frames, with "same" zero padding. `weight`
/// is [channels, 1, kernel size], and the kernel size is odd.
at::Tensor depthwise_conv1d(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias);

/// Returns residual + dropout(x), where `first` is applied to x beforehand. `residual` may be undefined.
at::Tensor dropout(const at::Tensor& x, const at::Tensor& residual, const DropoutMask& mask,
                   const BeforeDropout& first = {});

/// Returns residual + dropout(x), and the LayerNorm of that sum. `residual` may be undefined.
LayerNormOutput dropout_layer_norm(const at::Tensor& x, const at::Tensor& residual, const DropoutMask& mask,
                                   const LayerNormParameters& norm);

/// Returns GLU(x) × real. `x` is [batch, frames, 2 × width]. `real` is [batch, frames, 1], holds 0 for frames
/// of padding and 1 for the rest, and gets no gradient.
at::Tensor masked_glu(const at::Tensor& x, const at::Tensor& real);

/// Applies rotary position embedding to the queries and keys in `qkv`, which is [batch, frames, 3 × width].
at::Tensor apply_rotary(const at::Tensor& qkv, const RotaryAngles& angles);

/// Multi-head self-attention. `qkv` is [batch, length, 3 × width], and the result [batch, length, width].
/// Here and in `attention`, `dropout` works as `AttentionOptions::dropout` does.
at::Tensor self_attention(const at::Tensor& qkv, int64_t heads, const AttentionMask& visibility,
                          const DropoutMask& dropout = {});
/// Multi-head attention of `q`, [batch, queries, width], over `kv`, [batch, keys, 2 × width].
at::Tensor attention(const at::Tensor& q, const at::Tensor& kv, int64_t heads,
                     const AttentionMask& visibility, const DropoutMask& dropout = {});

/// Attention on queries, keys and values that are each [batch, heads, length, size].
at::Tensor scaled_attention(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v,
                            const AttentionOptions& options);

/// Convolves [batch, channels, height, width] with a square filter of odd size, padded by size / 2 zeros.
at::Tensor convolution(const at::Tensor& x, const at::Tensor& weight, int64_t stride);

/// Returns activation(BatchNorm(x) + residual). `residual` may be undefined. One value per channel has no
/// variance, so in that case even training uses the running statistics, and leaves them unchanged.
at::Tensor batch_norm(const at::Tensor& x, const BatchNormState& state, bool training,
                      Activation activation = Activation::none, const at::Tensor& residual = {});
/// Applies BatchNorm, ReLU, and then a 2×2 max-pool unless the height or width is below 2.
at::Tensor batch_norm_relu_pool(const at::Tensor& x, const BatchNormState& state, bool training);

}  // namespace dtrain::ops
