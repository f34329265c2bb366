
#include "support.hpp"

namespace dtrain::ops::cuda {
namespace {

at::MemoryFormat channels_last(const at::Tensor& x) {
  return x.dim() == 4 ? at::MemoryFormat::ChannelsLast : at::MemoryFormat::Contiguous;
}

cuda_kernels::Shape pixels_of(const at::Tensor& x) {
  return {.rows = x.numel() / x.size(1), .width = x.size(1)};
}

at::Tensor new_image(const at::Tensor& x) { return at::empty(x.sizes(), x.options(), channels_last(x)); }

struct BatchNormOptions {
  Activation activation;
  bool residual;
};

struct BatchNorm : torch::autograd::Function<BatchNorm> {
  // `state` already holds the weight and the bias, but autograd tracks only tensors that are arguments.
  static at::Tensor forward(Context* context, const at::Tensor& x, const at::Tensor& weight,
                            const at::Tensor& bias, const std::optional<at::Tensor>& given_residual,
                            const BatchNormState& state, Activation activation) {
    const at::Tensor residual = given_residual.value_or(at::Tensor());
    const at::Tensor y = new_image(x);
    const at::Tensor terms = new_floats(cuda_kernels::kBatchNormTerms * x.size(1), x);
    const at::Tensor scratch = new_floats(launchers().batch_norm_scratch(pixels_of(x)), x);
    launch("dtrain::batch_norm",
           {.reads = {x, residual, weight, bias},
            .writes = {y, terms, scratch, state.running_mean, state.running_var}},
           launchers().batch_norm,
           {.shape = pixels_of(x),
            .activation = activation,
            .x = values_of(x),
            .residual = values_of(residual),
            .y = values_of(y),
            .weight = floats(weight),
            .bias = floats(bias),
            .running_mean = floats(state.running_mean),
            .running_var = floats(state.running_var),
            .momentum = static_cast<float>(state.momentum),
            .epsilon = static_cast<float>(state.epsilon),
            .terms = floats(terms),
            .scratch = floats(scratch)});
    at::Tensor for_activation;
    if (residual.defined() && activation != Activation::none) {
      for_activation = activation == Activation::relu ? y : residual;
    }
    context->save_for_backward({x, for_activation, terms, weight, bias});
    save_options(context, BatchNormOptions{.activation = activation, .residual = residual.defined()});
    return y;
  }

  static Tensors backward(Context* context, const Tensors& grad_outputs) {
    const auto& options = saved_options<BatchNormOptions>(context);
    const Tensors saved = context->get_saved_variables();
    const at::Tensor& x = saved[0];
    const at::Tensor& for_activation = saved[1];
    const at::Tensor& terms = saved[2];
    const ParameterGradient weight(saved[3]);
    const ParameterGradient bias(saved[4]);
    const at::Tensor y_grad = dense(grad_outputs[0], channels_last(x));
    const at::Tensor x_grad = new_image(x);
    const at::Tensor residual_grad = for_activation.defined() ? new_image(x) : at::Tensor();
    const at::Tensor scratch = new_floats(launchers().batch_norm_scratch(pixels_of(x)), x);
    launch("dtrain::batch_norm_backward",
           {.reads = {x, for_activation, terms, y_grad},
            .writes = {x_grad, residual_grad, scratch, weight.memory, bias.memory}},
           launchers().batch_norm_backward,
           {.shape = pixels_of(x),
            .activation = options.activation,
            .x = values_of(x),
            .kept = values_of(for_activation),
            .y_grad = values_of(y_grad),
            .terms = floats(terms),
            .scratch = floats(scratch),
            .x_grad = values_of(x_grad),
            .residual_grad = values_of(residual_grad),
            .weight_grad = floats(weight.memory),
            .bias_grad = floats(bias.memory)});
    const bool passes_through = options.residual && !residual_grad.defined();
    return {x_grad, weight.returned, bias.returned, passes_through ? y_grad : residual_grad, {}, {}};
  }
};

}  // namespace

at::Tensor unchecked::batch_norm(const at::Tensor& x, const BatchNormState& state, Activation activation,
                                 const at::Tensor& residual) {
  return BatchNorm::apply(dense(x, channels_last(x)), state.weight, state.bias,
                          if_defined(dense(residual, channels_last(x))), state, activation);
}

std::optional<at::Tensor> batch_norm(const at::Tensor& x, const BatchNormState& state, bool training,
                                     Activation activation, const at::Tensor& residual) {
  if (!training || state.reducer != nullptr || !trains_on_kernels(x) || (x.dim() != 2 && x.dim() != 4)) {
    return std::nullopt;
  }
  const auto [rows, channels] = pixels_of(x);
  for (const at::Tensor& numbers : {state.weight, state.bias, state.running_mean, state.running_var}) {
    if (!are_floats(numbers, channels, x)) return std::nullopt;
  }
  if (residual.defined() && (residual.sizes() != x.sizes() || !residual.options().type_equal(x.options()))) {
    return std::nullopt;
  }
  const BatchNormSignature signature{
      .channels = channels, .x = x.scalar_type(), .activation = activation, .residual = residual.defined()};
  if (rows < 2 || !KernelState::get().allows(signature, rows)) return std::nullopt;
  return unchecked::batch_norm(x, state, activation, residual);
}

}  // namespace dtrain::ops::cuda
