#include "cpu/operations.hpp"
#include "cuda/operations.hpp"
#include "dtrain/ops/record.hpp"
#include "ops/aten.hpp"

namespace dtrain::ops {

at::Tensor linear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                  Activation activation) {
  const auto record = RecordedMultiply::of_rows(x, weight);
  record_reads(bias);
  if (auto y = cpu::linear(x, weight, bias, activation)) return *std::move(y);
  if (auto y = cuda::linear(x, weight, bias, activation)) return *std::move(y);
  return aten::linear(x, weight, bias, activation);
}

}  // namespace dtrain::ops
