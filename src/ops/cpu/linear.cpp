
#include "dtrain/device/instruction_set.hpp"
#include "support.hpp"

namespace dtrain::ops::cpu {
namespace {

/// A weight of up to this many floats stays in the L2 cache. For larger ones, a tuned BLAS is faster.
constexpr int64_t kLargestWeight = 1 << 18;
/// Where the BLAS is slow, this many rows repay the transposing of a larger weight.
constexpr int64_t kRowsForLargeWeight = 48;

at::Tensor with_last_axis(const at::Tensor& like, int64_t size) {
  std::vector<int64_t> shape = like.sizes().vec();
  shape.back() = size;
  return at::empty(shape, like.options());
}

/// The weight is contiguous, or else the transpose of a contiguous matrix, as GPT-2's are.
struct Linear : torch::autograd::Function<Linear> {
  static at::Tensor forward(Context* context, const at::Tensor& x, const at::Tensor& weight,
                            const std::optional<at::Tensor>& given_bias, bool relu) {
    const at::Tensor bias = given_bias.value_or(at::Tensor());
    const int64_t outputs = weight.size(0);
    const int64_t inputs = weight.size(1);
    const at::Tensor by_input = weight.is_contiguous() ? transposed(weight) : weight.t();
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
      const at::Tensor by_output = weight.is_contiguous() ? weight : transposed(weight.t());
      multiply({.m = rows,
                .n = inputs,
                .k = outputs,
                .a = {floats(grad), outputs, 1},
                .b = {floats(by_output), inputs},
                .c = {floats(dx), inputs}});
    }
    at::Tensor dweight;
    if (context->needs_input_grad(1) && !weight.is_contiguous()) {
      dweight = at::empty({inputs, outputs}, x.options()).t();
      multiply({.m = inputs,
                .n = outputs,
                .k = rows,
                .a = {floats(x), 1, inputs},
                .b = {floats(grad), outputs},
                .c = {floats(dweight), outputs}});
    } else if (context->needs_input_grad(1)) {
      const at::Tensor in_place = gradient_buffer(weight);
      if (!in_place.defined()) dweight = at::empty({outputs, inputs}, x.options());
      multiply({.m = outputs,
                .n = inputs,
                .k = rows,
                .a = {floats(grad), 1, outputs},
                .b = {floats(x), inputs},
                .c = {floats(in_place.defined() ? in_place : dweight), inputs},
                .accumulate = in_place.defined()});
    }
    if (!saved[3].defined() || !context->needs_input_grad(2)) return {dx, dweight, {}, {}};
    const at::Tensor dbias = at::empty({outputs}, x.options());
    kernel_set().sum_rows({.count = rows, .width = outputs}, floats(grad), floats(dbias));
    return {dx, dweight, add_in_place(saved[3], floats(dbias)) ? at::Tensor() : dbias, {}};
  }
};

}  // namespace

std::optional<at::Tensor> linear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                                 Activation activation) {
  if (!multiplies_in_fp32(x) || !is_linear_layer(x, weight, bias) || weight.size(0) % kFusedWidth != 0) {
    return std::nullopt;
  }
  if (weight.numel() > kLargestWeight &&
      !(device::has_slow_blas() && x.numel() / x.size(-1) >= kRowsForLargeWeight)) {
    return std::nullopt;
  }
  const bool relu = activation == Activation::relu;
  const at::Tensor y =
      Linear::apply(x.contiguous(), weight.is_non_overlapping_and_dense() ? weight : weight.contiguous(),
                    bias.defined() ? std::optional(bias.contiguous()) : std::nullopt, relu);
  return relu ? y : activate(y, activation);
}

}  // namespace dtrain::ops::cpu
