
#include "dtrain/core/arithmetic.hpp"
#include "ops/aten.hpp"
#include "ops/cuda_kernels.hpp"

namespace dtrain::ops::aten {

int64_t padded_outputs(int64_t outputs) {
  constexpr int64_t kMultiple = cuda_kernels::kClassMultiple;
  return outputs % 8 == 0 || outputs < 4 * kMultiple ? outputs : round_up(outputs, kMultiple);
}

at::Tensor linear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                  Activation activation) {
  const int64_t outputs = weight.size(0);
  // Only training pads the outputs for the tensor cores: decoding has too few rows to repay a weight copy.
  const int64_t padding = x.is_cpu() || !at::GradMode::is_enabled() ? 0 : padded_outputs(outputs) - outputs;
  if (padding == 0) return aten::activate(at::linear(x, weight, bias), activation);
  const at::Tensor wide = at::linear(x, at::constant_pad_nd(weight, {0, 0, 0, padding}),
                                     bias.defined() ? at::constant_pad_nd(bias, {0, padding}) : bias);
  return aten::activate(wide.narrow(-1, 0, outputs).contiguous(), activation);
}

}  // namespace dtrain::ops::aten
