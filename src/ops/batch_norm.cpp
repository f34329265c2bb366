#include "cpu/operations.hpp"
#include "cuda/operations.hpp"
#include "dtrain/ops/record.hpp"
#include "ops/aten.hpp"

namespace dtrain::ops {

at::Tensor batch_norm(const at::Tensor& x, const BatchNormState& state, bool training, Activation activation,
                      const at::Tensor& residual) {
  record_reads(x, state.weight, state.bias, state.running_mean, state.running_var, residual);
  if (auto y = cpu::batch_norm(x, state, training, activation, residual)) return *std::move(y);
  if (auto y = cuda::batch_norm(x, state, training, activation, residual)) return *std::move(y);
  return aten::batch_norm(x, state, training, activation, residual);
}

at::Tensor batch_norm_relu_pool(const at::Tensor& x, const BatchNormState& state, bool training) {
  record_reads(x, state.weight, state.bias, state.running_mean, state.running_var);
  if (auto y = cpu::batch_norm_relu_pool(x, state, training)) return *std::move(y);
  if (auto y = cuda::batch_norm(x, state, training, Activation::relu, {})) return aten::pool(*y);
  return aten::batch_norm_relu_pool(x, state, training);
}

}  // namespace dtrain::ops
