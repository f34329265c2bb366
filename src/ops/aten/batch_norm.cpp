
#include "ops/aten.hpp"

namespace dtrain::ops::aten {

at::Tensor batch_norm(const at::Tensor& x, const BatchNormState& state, bool training, Activation activation,
                      const at::Tensor& residual) {
  const at::Tensor y =
      training && state.reducer != nullptr
          ? sync_batch_norm(x, state)
          : at::batch_norm(x, state.weight, state.bias, state.running_mean, state.running_var,
                           training && x.numel() > x.size(1), state.momentum, state.epsilon,
                           /*cudnn_enabled=*/true);
  if (residual.defined()) y.add_(residual);
  return activation == Activation::relu ? y.relu_() : ops::activate(y, activation);
}

at::Tensor pool(const at::Tensor& x) { return x.size(2) >= 2 && x.size(3) >= 2 ? at::max_pool2d(x, 2) : x; }

at::Tensor batch_norm_relu_pool(const at::Tensor& x, const BatchNormState& state, bool training) {
  const at::Tensor y = aten::batch_norm(x, state, training, Activation::none, {});
  // Pooling before ReLU gives the same result as after, and leaves ReLU a quarter of the work.
  return pool(y).relu();
}

}  // namespace dtrain::ops::aten
