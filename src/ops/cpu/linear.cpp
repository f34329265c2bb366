
#include "support.hpp"

namespace dtrain::ops::cpu {
namespace {

/// A weight of up to this many floats stays in the L2 cache. For larger ones, a BLAS's blocking is faster.
constexpr int64_t kLargestWeight = 1 << 18;

at::Tensor with_last_axis(const at::Tensor& like, int64_t size) {
  std::vector<int64_t> shape = like.sizes().vec();
  shape.back() = size;
  return at::empty(shape, like.options());
}

struct Linear : torch::autograd::Function<Linear> {
  static at::Tensor forward(Context* context, const at::Tensor& x, const at::Tensor& weight,
                            const at::Tensor& bias, bool relu) {
    const int64_t outputs = weight.size(0);
    const int64_t inputs = weight.size(1);
    const at::Tensor by_input = transposed(weight);
    const at::Tensor y = with_last_axis(x, outputs);
    multiply({.m = x.numel() / inputs,
              .n = outputs,
              .k = inputs,
              .a = {floats(x), inputs, 1},
              .b = {floats(by_input), outputs},
              .c = {floats(y), outputs},
              .bias = floats(bias),
              .relu = relu});
    context->save_for_backward({x, weight, relu ? y : at::Tensor(), bias});
    return y;
  }

  static Gradients backward(Context* context, const Gradients& grad_outputs) {
    const Gradients saved = context->get_saved_variables();
    const at::Tensor& x = saved[0];
    const at::Tensor& weight = saved[1];
    const int64_t outputs = weight.size(0);
    const int64_t inputs = weight.size(1);
    const int64_t rows = x.numel() / inputs;
    at::Tensor grad = grad_outputs[0].contiguous();
    if (saved[2].defined()) {
      const at::Tensor masked = at::empty_like(grad);
      in_parallel(rows, threads_for(grad.numel()), [&](Range part, int64_t) {
        const int64_t at = part.begin * outputs;
        kernel_set().activate_backward(Activation::relu, part.size() * outputs, floats(saved[2]) + at,
                                       floats(grad) + at, floats(masked) + at);
      });
      grad = masked;
    }

    at::Tensor dx;
    if (context->needs_input_grad(0)) {
      dx = with_last_axis(x, inputs);
      multiply({.m = rows,
                .n = inputs,
                .k = outputs,
                .a = {floats(grad), outputs, 1},
                .b = {floats(weight), inputs},
                .c = {floats(dx), inputs}});
    }
    const at::Tensor in_place = gradient_buffer(weight);
    const at::Tensor dweight = in_place.defined() ? in_place : at::empty({outputs, inputs}, x.options());
    multiply({.m = outputs,
              .n = inputs,
              .k = rows,
              .a = {floats(grad), 1, outputs},
              .b = {floats(x), inputs},
              .c = {floats(dweight), inputs},
              .accumulate = in_place.defined()});
    const at::Tensor dbias = at::empty({outputs}, x.options());
    kernel_set().sum_rows({.count = rows, .width = outputs}, floats(grad), floats(dbias));
    const bool added_bias = add_in_place(saved[3], floats(dbias));
    return {dx, in_place.defined() ? at::Tensor() : dweight, added_bias ? at::Tensor() : dbias, {}};
  }
};

}  // namespace

std::optional<at::Tensor> linear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                                 Activation activation) {
  if (multiplies_in_fp32(x) && kernels_support(x, weight.size(0)) &&
      kernels_support(weight, weight.size(1)) && weight.numel() <= kLargestWeight &&
      x.size(-1) == weight.size(1) && bias.defined()) {
    const bool relu = activation == Activation::relu;
    const at::Tensor y = Linear::apply(x.contiguous(), weight.contiguous(), bias.contiguous(), relu);
    return relu ? y : activate(y, activation);
  }
  return std::nullopt;
}

}  // namespace dtrain::ops::cpu
