
#include "support.hpp"

namespace dtrain::ops::cpu {
namespace {

at::Tensor with_last_axis(const at::Tensor& like, int64_t size) {
  std::vector<int64_t> shape = like.sizes().vec();
  shape.back() = size;
  return at::empty(shape, like.options());
}

at::Tensor through_relu(const at::Tensor& grad, const at::Tensor& y) {
  const at::Tensor masked = at::empty(grad.sizes(), grad.options());
  for_vector_ranges(grad.numel(), threads_for(grad.numel()), [&](Range own) {
    kernel_set().activate_backward(Activation::relu, own.size(), floats(y) + own.begin,
                                   floats(grad) + own.begin, floats(masked) + own.begin);
  });
  return masked;
}

at::Tensor gradient_of_linear_weight(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& grad) {
  const WeightGradient dweight(weight);
  const at::Tensor& left = weight.is_contiguous() ? grad : x;
  const at::Tensor& right = weight.is_contiguous() ? x : grad;
  multiply({.m = left.size(-1),
            .n = right.size(-1),
            .k = x.numel() / x.size(-1),
            .a = {floats(left), 1, left.size(-1)},
            .b = {floats(right), right.size(-1)},
            .c = {floats(dweight.memory), right.size(-1)},
            .accumulate = dweight.in_place});
  return dweight.for_autograd();
}

/// The weight is contiguous, or else the transpose of a contiguous matrix, as GPT-2's are.
struct Linear : torch::autograd::Function<Linear> {
  static at::Tensor forward(Context* context, const at::Tensor& x, const at::Tensor& weight,
                            const std::optional<at::Tensor>& given_bias, bool relu) {
    const at::Tensor bias = given_bias.value_or(at::Tensor());
    const int64_t outputs = weight.size(0);
    const int64_t inputs = weight.size(1);
    const at::Tensor y = with_last_axis(x, outputs);
    multiply({.m = x.numel() / inputs,
              .n = outputs,
              .k = inputs,
              .a = {floats(x), inputs},
              .b = weight.is_contiguous() ? kernels::StridedMatrix{floats(weight), 1, inputs}
                                          : kernels::StridedMatrix{floats(weight), outputs},
              .c = {floats(y), outputs},
              .bias = floats(bias),
              .relu = relu});
    // A frozen layer keeps no input, since only its weight's gradient would read it.
    context->save_for_backward(
        {weight.requires_grad() ? x : at::Tensor(), weight, relu ? y : at::Tensor(), bias});
    return y;
  }

  static Gradients backward(Context* context, const Gradients& grad_outputs) {
    const Gradients saved = context->get_saved_variables();
    const at::Tensor& weight = saved[1];
    const int64_t outputs = weight.size(0);
    const int64_t inputs = weight.size(1);
    at::Tensor grad = grad_outputs[0].contiguous();
    if (saved[2].defined()) grad = through_relu(grad, saved[2]);
    const int64_t rows = grad.numel() / outputs;

    at::Tensor dbias;
    if (saved[3].defined() && context->needs_input_grad(2)) {
      dbias = column_sums({.count = rows, .width = outputs}, {floats(grad), outputs});
      if (add_in_place(saved[3], floats(dbias))) dbias.reset();
    }
    const at::Tensor dweight =
        context->needs_input_grad(1) ? gradient_of_linear_weight(saved[0], weight, grad) : at::Tensor();
    if (!context->needs_input_grad(0)) return {{}, dweight, dbias, {}};
    const at::Tensor dx = with_last_axis(grad, inputs);
    multiply({.m = rows,
              .n = inputs,
              .k = outputs,
              .a = {floats(grad), outputs},
              .b = weight.is_contiguous() ? kernels::StridedMatrix{floats(weight), inputs}
                                          : kernels::StridedMatrix{floats(weight), 1, outputs},
              .c = {floats(dx), inputs}});
    return {dx, dweight, dbias, {}};
  }
};

}  // namespace

std::optional<at::Tensor> linear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                                 Activation activation) {
  if (matmul_dtype(x) != at::kFloat || !is_linear_layer(x, weight, bias)) return std::nullopt;
  const bool relu = activation == Activation::relu;
  const at::Tensor y =
      Linear::apply(x.contiguous(), weight.is_non_overlapping_and_dense() ? weight : weight.contiguous(),
                    bias.defined() ? std::optional(bias.contiguous()) : std::nullopt, relu);
  return relu ? y : activate(y, activation);
}

}  // namespace dtrain::ops::cpu
