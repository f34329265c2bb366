#include "cpu/operations.hpp"
#include "cuda/operations.hpp"
#include "dtrain/ops/record.hpp"
#include "ops/aten.hpp"

namespace dtrain::ops {

at::Tensor linear_cross_entropy(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                                const Labels& labels) {
  const auto record = RecordedMultiply::of_rows(x, weight);
  record_reads(bias);
  if (auto y = cpu::linear_cross_entropy(x, weight, bias, labels)) return *std::move(y);
  if (auto y = cuda::linear_cross_entropy(x, weight, bias, labels)) return *std::move(y);
  return aten::linear_cross_entropy(x, weight, bias, labels);
}

}  // namespace dtrain::ops
