#include "cpu/operations.hpp"
#include "ops/aten.hpp"

namespace dtrain::ops {

at::Tensor convolution(const at::Tensor& x, const at::Tensor& weight, int64_t stride) {
  if (auto y = cpu::convolution(x, weight, stride)) return *std::move(y);
  return aten::convolution(x, weight, stride);
}

}  // namespace dtrain::ops
