#pragma once

#include <ATen/core/Tensor.h>

#include "dtrain/core/random.hpp"
#include "dtrain/device/activation.hpp"

/// The operations that models are made of. Each has a fused CPU kernel for the shapes that suit one,
/// and otherwise runs the plain ATen form in `ops::plain`, which the kernel must equal.
namespace dtrain::ops {

constexpr double kNormEpsilon = 1e-5;
constexpr double kBatchNormMomentum = 0.1;
/// Rows whose width is a multiple of this suit the fused kernels.
constexpr int64_t kFusedWidth = 16;

using kernels::Activation;

/// Which keys a query may look at.
struct Visibility {
  /// The real keys of each sequence, at least one, as int64 [batch]; if undefined, all are real.
  at::Tensor lengths;
  /// Only keys up to its own place.
  bool causal = false;
  /// What `lengths` adds to the scores, if `real_keys` has worked that out already.
  at::Tensor mask;
};

/// The first `lengths` of so many `keys`, in a form that all the layers of a forward pass can share.
Visibility real_keys(const at::Tensor& lengths, int64_t keys);

/// Sums BatchNorm's statistics over the ranks.
class NormExchange {
 public:
  virtual ~NormExchange() = default;
  /// In place, for a contiguous fp32 tensor.
  virtual void sum(const at::Tensor& values) = 0;
};

struct BatchNormState {
  at::Tensor weight;
  at::Tensor bias;
  at::Tensor running_mean;
  at::Tensor running_var;
  /// If set, training goes by the batches of all ranks.
  NormExchange* exchange = nullptr;
};

/// factor × activation(x), which costs dropout no pass over memory of its own.
struct BeforeDropout {
  Activation activation = Activation::none;
  double factor = 1;
};

/// Of rotary positions. Each is [frames, half of a head].
struct Turns {
  at::Tensor cosines;
  at::Tensor sines;
};

struct Labels {
  /// int64, one for each row.
  at::Tensor ids;
  /// Rows with this label have no loss.
  int64_t ignored = 0;
  double smoothing = 0;
};

at::Tensor activate(const at::Tensor& x, Activation activation);
at::Tensor linear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                  Activation activation = Activation::none);
at::Tensor layer_norm(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias);

/// The summed cross-entropy of a linear layer's outputs, in fp32.
at::Tensor linear_cross_entropy(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                                const Labels& labels);

/// Filters each channel of [batch, frames, channels] along the frames, with zeros past the ends. `weight` is
/// [channels, 1, an odd number of taps].
at::Tensor depthwise(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias);

/// residual + dropout(x), after `first`; `residual` may be undefined. The mask depends on `key` and the shape
/// alone.
at::Tensor dropout(const at::Tensor& x, const at::Tensor& residual, double rate, RandomKey key,
                   const BeforeDropout& first = {});

/// GLU of [batch, frames, 2 × width], times `real`, which is [batch, frames, 1] and gets no gradient.
at::Tensor gate(const at::Tensor& x, const at::Tensor& real);

/// Turns the two halves of each head's query and key against each other. `qkv` is [batch, frames, 3 × width].
at::Tensor rotate(const at::Tensor& qkv, const Turns& turns);

/// `qkv` is [batch, length, 3 × width]. Returns [batch, length, width].
at::Tensor self_attention(const at::Tensor& qkv, int64_t heads, const Visibility& visibility);
/// `q` is [batch, queries, width], and `kv` is [batch, keys, 2 × width].
at::Tensor attention(const at::Tensor& q, const at::Tensor& kv, int64_t heads, const Visibility& visibility);

/// Of [batch, channels, height, width], by a square filter with an odd side, and with zeros around.
at::Tensor convolution(const at::Tensor& x, const at::Tensor& weight, int64_t stride);

/// activation(BatchNorm(x) + residual); `residual` may be undefined.
/// With one value per channel there is no variance, so even in training it uses the running statistics and
/// leaves them as they are.
at::Tensor batch_norm(const at::Tensor& x, const BatchNormState& state, bool training,
                      Activation activation = Activation::none, const at::Tensor& residual = {});
/// What BatchNorm does in training if the state has an exchange, for [batch, channels, height, width].
at::Tensor shared_batch_norm(const at::Tensor& x, const BatchNormState& state);
/// BatchNorm, ReLU, then a 2×2 max-pool if both sides are at least 2.
at::Tensor batch_norm_relu_pool(const at::Tensor& x, const BatchNormState& state, bool training);

/// Seeds the generators that Torch's own random operations draw from: the host's, and the device's.
void seed_torch(c10::Device device, RandomKey key);

/// Of a flat tensor of any size, with no gradient.
at::Tensor sum_of_squares(const at::Tensor& flat);

namespace plain {

at::Tensor activate(const at::Tensor& x, Activation activation);
at::Tensor linear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                  Activation activation);
at::Tensor layer_norm(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias);
at::Tensor linear_cross_entropy(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                                const Labels& labels);
at::Tensor depthwise(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias);
/// Its masks are as random as the kernel's, but are not the same ones.
at::Tensor dropout(const at::Tensor& x, const at::Tensor& residual, double rate, RandomKey key,
                   const BeforeDropout& first);
at::Tensor gate(const at::Tensor& x, const at::Tensor& real);
at::Tensor rotate(const at::Tensor& qkv, const Turns& turns);
at::Tensor self_attention(const at::Tensor& qkv, int64_t heads, const Visibility& visibility);
at::Tensor attention(const at::Tensor& q, const at::Tensor& kv, int64_t heads, const Visibility& visibility);
at::Tensor convolution(const at::Tensor& x, const at::Tensor& weight, int64_t stride);
at::Tensor batch_norm(const at::Tensor& x, const BatchNormState& state, bool training, Activation activation,
                      const at::Tensor& residual);
at::Tensor batch_norm_relu_pool(const at::Tensor& x, const BatchNormState& state, bool training);

}  // namespace plain
}  // namespace dtrain::ops
