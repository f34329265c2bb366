
#include "ops/aten.hpp"

namespace dtrain::ops::aten {

at::Tensor layer_norm(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias, double epsilon) {
  return at::layer_norm(x, {x.size(-1)}, weight, bias, epsilon);
}

at::Tensor rms_norm(const at::Tensor& x, const at::Tensor& weight, double epsilon) {
  return at::rms_norm(x, {x.size(-1)}, weight.to(x.scalar_type()), epsilon);
}

LayerNormOutput dropout_layer_norm(const at::Tensor& x, const at::Tensor& residual, const DropoutMask& mask,
                                   const LayerNormParameters& norm) {
  const at::Tensor sum = aten::dropout(x, residual, mask, {});
  return {.sum = sum, .normalized = aten::layer_norm(sum, norm.weight, norm.bias, norm.epsilon)};
}

}  // namespace dtrain::ops::aten
