#pragma once

#include <optional>

#include "dtrain/ops/ops.hpp"

/// The operations on dtrain's CPU kernels. Each returns nothing for an unsupported device, dtype or shape.
namespace dtrain::ops::cpu {

std::optional<at::Tensor> layer_norm(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                                     double epsilon);
std::optional<at::Tensor> rms_norm(const at::Tensor& x, const at::Tensor& weight, double epsilon);
std::optional<at::Tensor> gelu(const at::Tensor& x, bool approximate);
std::optional<at::Tensor> swiglu(const at::Tensor& gate, const at::Tensor& values);
std::optional<at::Tensor> scaled_attention(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v,
                                           const AttentionOptions& options);
std::optional<at::Tensor> embedding(const at::Tensor& table, const at::Tensor& ids, int64_t padding_id);
std::optional<at::Tensor> linear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                                 Activation activation);
std::optional<at::Tensor> linear_cross_entropy(const at::Tensor& x, const at::Tensor& weight,
                                               const at::Tensor& bias, const Labels& labels);
std::optional<at::Tensor> depthwise_conv1d(const at::Tensor& x, const at::Tensor& weight,
                                           const at::Tensor& bias);
std::optional<at::Tensor> masked_glu(const at::Tensor& x, const at::Tensor& real);
std::optional<at::Tensor> apply_rotary(const at::Tensor& qkv, const RotaryAngles& angles);
std::optional<at::Tensor> convolution(const at::Tensor& x, const at::Tensor& weight, int64_t stride);
std::optional<at::Tensor> self_attention(const at::Tensor& qkv, int64_t heads,
                                         const AttentionMask& visibility, const DropoutMask& dropout);
std::optional<at::Tensor> attention(const at::Tensor& q, const at::Tensor& kv, int64_t heads,
                                    const AttentionMask& visibility, const DropoutMask& dropout);
std::optional<at::Tensor> batch_norm(const at::Tensor& x, const BatchNormState& state, bool training,
                                     Activation activation, const at::Tensor& residual);
std::optional<at::Tensor> batch_norm_relu_pool(const at::Tensor& x, const BatchNormState& state,
                                               bool training);
std::optional<at::Tensor> dropout(const at::Tensor& x, const at::Tensor& residual, const DropoutMask& mask,
                                  const BeforeDropout& first);
/// Whether `dropout` and both kinds of `attention` can take packed rows on this device.
bool takes_packed_rows(c10::Device device);
/// Adds aᵀ b to `sum`, outside autograd. Returns false, and leaves `sum` as it is, if it cannot.
bool add_transposed_product(const at::Tensor& sum, const at::Tensor& a, const at::Tensor& b);

}  // namespace dtrain::ops::cpu
