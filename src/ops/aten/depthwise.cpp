
#include "ops/aten.hpp"

namespace dtrain::ops::aten {

at::Tensor depthwise_conv1d(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias) {
  return at::conv1d(x.transpose(1, 2), weight, bias, 1, weight.size(2) / 2, 1, x.size(2)).transpose(1, 2);
}

}  // namespace dtrain::ops::aten
