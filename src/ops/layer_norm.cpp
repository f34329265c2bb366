#include "cpu/operations.hpp"
#include "cuda/operations.hpp"
#include "dtrain/ops/record.hpp"
#include "ops/aten.hpp"

namespace dtrain::ops {

at::Tensor layer_norm(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias, double epsilon) {
  record_reads(x, weight, bias);
  if (auto y = cpu::layer_norm(x, weight, bias, epsilon)) return *std::move(y);
  if (auto y = cuda::dropout_layer_norm(x, {}, {}, {.weight = weight, .bias = bias, .epsilon = epsilon})) {
    return y->normalized;
  }
  return aten::layer_norm(x, weight, bias, epsilon);
}

at::Tensor rms_norm(const at::Tensor& x, const at::Tensor& weight, double epsilon) {
  const at::Tensor wide = x.to(at::kFloat);
  record_reads(x, weight);
  if (auto y = cpu::rms_norm(wide, weight, epsilon)) return *std::move(y);
  return aten::rms_norm(wide, weight, epsilon);
}

LayerNormOutput dropout_layer_norm(const at::Tensor& x, const at::Tensor& residual, const DropoutMask& mask,
                                   const LayerNormParameters& norm) {
  record_reads(x, residual, norm.weight, norm.bias);
  if (auto y = cuda::dropout_layer_norm(x, residual, mask, norm)) return *std::move(y);
  const at::Tensor sum = dropout(x, residual, mask);
  return {.sum = sum, .normalized = layer_norm(sum, norm.weight, norm.bias, norm.epsilon)};
}

}  // namespace dtrain::ops
