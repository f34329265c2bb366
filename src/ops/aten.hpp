#pragma once

#include <ATen/ATen.h>

#include "dtrain/ops/ops.hpp"

/// The reference implementation of each operation in ops.hpp, in LibTorch's own operators, for any input.
namespace dtrain::ops::aten {

at::Tensor activate(const at::Tensor& x, Activation activation);
at::Tensor linear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                  Activation activation);
at::Tensor layer_norm(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias, double epsilon);
at::Tensor rms_norm(const at::Tensor& x, const at::Tensor& weight, double epsilon);
at::Tensor gelu(const at::Tensor& x, bool approximate);
at::Tensor swiglu(const at::Tensor& gate, const at::Tensor& values);
at::Tensor scaled_attention(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v,
                            const AttentionOptions& options);
at::Tensor linear_cross_entropy(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                                const Labels& labels);
at::Tensor depthwise_conv1d(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias);
at::Tensor dropout(const at::Tensor& x, const at::Tensor& residual, const DropoutMask& mask,
                   const BeforeDropout& first);
at::Tensor masked_glu(const at::Tensor& x, const at::Tensor& real);
at::Tensor apply_rotary(const at::Tensor& qkv, const RotaryAngles& angles);
at::Tensor self_attention(const at::Tensor& qkv, int64_t heads, const AttentionMask& visibility,
                          const DropoutMask& dropout);
at::Tensor attention(const at::Tensor& q, const at::Tensor& kv, int64_t heads,
                     const AttentionMask& visibility, const DropoutMask& dropout);
at::Tensor convolution(const at::Tensor& x, const at::Tensor& weight, int64_t stride);
at::Tensor batch_norm(const at::Tensor& x, const BatchNormState& state, bool training, Activation activation,
                      const at::Tensor& residual);
at::Tensor batch_norm_relu_pool(const at::Tensor& x, const BatchNormState& state, bool training);
LayerNormOutput dropout_layer_norm(const at::Tensor& x, const at::Tensor& residual, const DropoutMask& mask,
                                   const LayerNormParameters& norm);

/// Returns the width that a linear layer's output is padded to on a GPU. Tensor cores need a multiple of 8,
/// but a small layer is not padded, because the copies would cost more than they gain.
int64_t padded_outputs(int64_t outputs);
/// Applies a 2×2 max-pool, unless the image's height or width is below 2.
at::Tensor pool(const at::Tensor& x);
/// Training-mode BatchNorm of [batch, channels, height, width], with statistics over all ranks' batches.
at::Tensor sync_batch_norm(const at::Tensor& x, const BatchNormState& state);
/// Returns an additive attention mask [batch, 1, 1, keys] of 0 and -inf. It has the matmul dtype and aligned
/// rows, because a GPU's fused attention converts and copies any other mask at every call.
at::Tensor key_mask(const at::Tensor& lengths, int64_t keys);
/// Returns a boolean attention mask as 0 and -inf of this dtype, and a mask of numbers as it is.
at::Tensor mask_in_numbers(const at::Tensor& mask, at::ScalarType dtype);

}  // namespace dtrain::ops::aten
