#include "cpu/operations.hpp"
#include "dtrain/ops/aten.hpp"

namespace dtrain::ops {

at::Tensor depthwise(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias) {
  if (auto y = cpu::depthwise(x, weight, bias)) return *std::move(y);
  return aten::depthwise(x, weight, bias);
}

}  // namespace dtrain::ops
