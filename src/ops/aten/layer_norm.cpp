
#include "ops/aten.hpp"

namespace dtrain::ops::aten {

at::Tensor layer_norm(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias) {
  return at::layer_norm(x, {x.size(-1)}, weight, bias, kNormEpsilon);
}

LayerNormOutput dropout_layer_norm(const at::Tensor& x, const at::Tensor& residual, const DropoutMask& mask,
                                   const LayerNormParameters& norm) {
  const at::Tensor sum = aten::dropout(x, residual, mask, {});
  return {.sum = sum, .normalized = aten::layer_norm(sum, norm.weight, norm.bias)};
}

}  // namespace dtrain::ops::aten
