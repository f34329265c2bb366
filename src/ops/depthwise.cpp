#include "cpu/operations.hpp"
#include "dtrain/ops/record.hpp"
#include "ops/aten.hpp"

namespace dtrain::ops {

at::Tensor depthwise_conv1d(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias) {
  const auto record = RecordedMultiply::of_rows(x, weight);
  record_reads(bias);
  if (auto y = cpu::depthwise_conv1d(x, weight, bias)) return *std::move(y);
  return aten::depthwise_conv1d(x, weight, bias);
}

}  // namespace dtrain::ops
