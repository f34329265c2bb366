
#include "matmul.hpp"
#include "ops/aten.hpp"

namespace dtrain::ops::cuda {
namespace {

struct Linear : torch::autograd::Function<Linear> {
  static at::Tensor forward(Context* context, const at::Tensor& x, const at::Tensor& weight,
                            const std::optional<at::Tensor>& bias, const LinearSignature& signature) {
    Tensors saved;
    const at::Tensor y = matmul_forward(signature, aten::padded_outputs(signature.outputs), x, weight,
                                        bias.value_or(at::Tensor()), saved);
    // ReLU runs as a kernel of its own, because cuBLAS's fused ReLU does not promise to keep a NaN.
    saved.push_back(signature.relu ? y.relu_() : at::Tensor());
    context->save_for_backward(saved);
    return y;
  }

  static Tensors backward(Context* context, const Tensors& grad_outputs) {
    const Tensors saved = context->get_saved_variables();
    Tensors gradients = matmul_backward(context, saved, grad_outputs[0], saved[kOperands]);
    gradients.emplace_back();
    return gradients;
  }
};

}  // namespace

at::Tensor unchecked::linear(const LinearSignature& signature, const at::Tensor& x, const at::Tensor& weight,
                             const at::Tensor& bias) {
  at::Tensor y = Linear::apply(x.reshape({-1, signature.inputs}), weight, if_defined(bias), signature);
  if (y.size(1) != signature.outputs) y = y.narrow(1, 0, signature.outputs).contiguous();
  std::vector<int64_t> shape = x.sizes().vec();
  shape.back() = signature.outputs;
  return y.view(shape);
}

std::optional<at::Tensor> linear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                                 Activation activation) {
  std::optional<LinearSignature> signature = linear_signature(x, weight, bias);
  if (!signature) return std::nullopt;
  signature->relu = activation == Activation::relu;
  if (!KernelState::get().allows(*signature, x.numel() / signature->inputs)) return std::nullopt;
  const at::Tensor y = unchecked::linear(*signature, x, weight, bias);
  return signature->relu ? y : activate(y, activation);
}

}  // namespace dtrain::ops::cuda
