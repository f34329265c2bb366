#pragma once

#include "support.hpp"

/// A linear layer's matrix multiplies on cuBLAS, which `linear` and `linear_cross_entropy` share.
namespace dtrain::ops::cuda {

/// Returns a linear layer's signature, or nothing if the kernels cannot take the arguments.
std::optional<LinearSignature> linear_signature(const at::Tensor& x, const at::Tensor& weight,
                                                const at::Tensor& bias);

/// The indices of the tensors that `matmul_forward` puts in `saved`. A caller appends its own after them.
enum Operand : uint8_t { kCastInput, kCastWeight, kWeight, kBias, kOperands };

/// Returns the layer's output as [rows, width] in the matmul dtype, with zeros past the real outputs.
at::Tensor matmul_forward(const LinearSignature& signature, int64_t width, const at::Tensor& x,
                          const at::Tensor& weight, const at::Tensor& bias, Tensors& saved);

/// Returns the gradients of x, the weight and the bias, for autograd. `relu_output` may be undefined.
Tensors matmul_backward(Context* context, const Tensors& saved, at::Tensor grad,
                        const at::Tensor& relu_output);

}  // namespace dtrain::ops::cuda
