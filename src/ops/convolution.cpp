#include "cpu/operations.hpp"
#include "dtrain/core/arithmetic.hpp"
#include "dtrain/ops/record.hpp"
#include "ops/aten.hpp"

namespace dtrain::ops {

at::Tensor convolution(const at::Tensor& x, const at::Tensor& weight, int64_t stride) {
  const RecordedMultiply record(x, weight, [&] {
    return x.size(0) * ceil_div(x.size(2), stride) * ceil_div(x.size(3), stride) * weight.numel();
  });
  if (auto y = cpu::convolution(x, weight, stride)) return *std::move(y);
  return aten::convolution(x, weight, stride);
}

}  // namespace dtrain::ops
