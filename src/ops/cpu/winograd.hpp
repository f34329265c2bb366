#pragma once

#include <ATen/core/Tensor.h>

namespace dtrain::ops::cpu {

/// Whether Winograd's algorithm is the fastest choice for a stride-1 convolution that the kernels support.
bool prefers_winograd(const at::Tensor& x, const at::Tensor& weight);
/// Convolves `x` with a 3×3 `weight` by Winograd's algorithm. Both tensors must be channels-last.
at::Tensor winograd(const at::Tensor& x, const at::Tensor& weight);

}  // namespace dtrain::ops::cpu
