#include "cpu/operations.hpp"
#include "cuda/operations.hpp"
#include "ops/aten.hpp"

namespace dtrain::ops {

at::Tensor layer_norm(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias) {
  if (auto y = cpu::layer_norm(x, weight, bias)) return *std::move(y);
  if (auto y = cuda::dropout_layer_norm(x, {}, {}, {.weight = weight, .bias = bias})) return y->normalized;
  return aten::layer_norm(x, weight, bias);
}

LayerNormOutput dropout_layer_norm(const at::Tensor& x, const at::Tensor& residual, const DropoutMask& mask,
                                   const LayerNormParameters& norm) {
  if (auto y = cuda::dropout_layer_norm(x, residual, mask, norm)) return *std::move(y);
  const at::Tensor sum = dropout(x, residual, mask);
  return {.sum = sum, .normalized = layer_norm(sum, norm.weight, norm.bias)};
}

}  // namespace dtrain::ops
