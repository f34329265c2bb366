#pragma once

#include "dtrain/ops/ops.hpp"
#include "signature.hpp"

/// The operations on dtrain's CUDA kernels. None reads from the device or copies from the host, so a graph
/// can capture them.
namespace dtrain::ops::cuda {

// Each function returns nothing, or false, if its kernel cannot take the arguments or is not enabled.

std::optional<at::Tensor> linear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                                 Activation activation);
std::optional<at::Tensor> linear_cross_entropy(const at::Tensor& x, const at::Tensor& weight,
                                               const at::Tensor& bias, const Labels& labels);
std::optional<at::Tensor> dropout(const at::Tensor& x, const at::Tensor& residual, const DropoutMask& mask,
                                  const BeforeDropout& first);
std::optional<LayerNormOutput> dropout_layer_norm(const at::Tensor& x, const at::Tensor& residual,
                                                  const DropoutMask& mask, const LayerNormParameters& norm);
std::optional<at::Tensor> batch_norm(const at::Tensor& x, const BatchNormState& state, bool training,
                                     Activation activation, const at::Tensor& residual);
std::optional<UpdateOutcome> update(const UpdateRule& rule, const UpdateState& state,
                                    const at::Tensor& groups, const UpdateArguments& arguments);
bool add_squares(const at::Tensor& flat, const at::Tensor& sum);
bool add_fixed_point(const at::Tensor& values, int64_t bits, const at::Tensor& total, const at::Tensor& peak);

/// Registers an optimizer step for the next kernel check, and returns its table of parameter groups on the
/// GPU. The table is undefined if the kernel cannot do this step.
at::Tensor prepare_update(const UpdateRule& rule, const UpdateState& state);

/// Runs the kernels without asking whether they are enabled, which is how the start-up check calls them.
namespace unchecked {

at::Tensor linear(const LinearSignature& signature, const at::Tensor& x, const at::Tensor& weight,
                  const at::Tensor& bias);
at::Tensor linear_cross_entropy(const LinearSignature& signature, const at::Tensor& x,
                                const at::Tensor& weight, const at::Tensor& bias, const Labels& labels);
/// The result's `normalized` is undefined if the signature has no LayerNorm.
LayerNormOutput dropout_norm(const DropoutSignature& signature, const at::Tensor& x,
                             const at::Tensor& residual, const DropoutMask& mask,
                             const LayerNormParameters& norm);
at::Tensor batch_norm(const at::Tensor& x, const BatchNormState& state, Activation activation,
                      const at::Tensor& residual);
at::Tensor group_table(const UpdateState& state);
UpdateOutcome update(const UpdateRule& rule, const UpdateState& state, const at::Tensor& groups,
                     const UpdateArguments& arguments);
void add_squares(const at::Tensor& flat, const at::Tensor& sum);
void add_fixed_point(const at::Tensor& values, int64_t bits, const at::Tensor& total, const at::Tensor& peak);

}  // namespace unchecked
}  // namespace dtrain::ops::cuda
