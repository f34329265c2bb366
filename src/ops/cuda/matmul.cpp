#include "matmul.hpp"

namespace dtrain::ops::cuda {
namespace {

/// Whether this LibTorch's addmm can add a 16-bit matrix multiply to an fp32 matrix. Some releases refuse.
bool has_mixed_addmm(const at::Tensor& like) {
  static const bool adds = [&] {
    const at::Tensor factor = at::zeros({8, 8}, like.options());
    at::Tensor sum = at::zeros({8, 8}, like.options().dtype(at::kFloat));
    try {
      at::addmm_out(sum, sum, factor, factor, at::kFloat);
      return true;
    } catch (const c10::Error&) {
      return false;
    }
  }();
  return adds;
}

void add_matmul(at::Tensor sum, const at::Tensor& left, const at::Tensor& right) {
  if (left.scalar_type() == at::kFloat) {
    sum.addmm_(left, right);
  } else if (sum.size(0) > 1 && sum.size(1) > 1 && has_mixed_addmm(left)) {
    // `sum` must have several rows and columns, or LibTorch could take it for a bias, which must be 16-bit.
    at::addmm_out(sum, sum, left, right, at::kFloat);
  } else {
    sum.add_(at::mm(left, right));
  }
}

void add_weight_gradient(const at::Tensor& memory, const at::Tensor& grad, const at::Tensor& x) {
  // The gradient buffer has no padding. So a large layer's last few outputs get their own matrix multiply,
  // and the rest keep a size that suits the tensor cores.
  constexpr int64_t kLargeLayer = 512;
  const int64_t outputs = memory.size(0);
  const int64_t rest = outputs > kLargeLayer && outputs % 8 != 0 ? outputs % cuda_kernels::kClassMultiple : 0;
  const int64_t most = outputs - rest;
  add_matmul(memory.narrow(0, 0, most), grad.narrow(1, 0, most).t(), x);
  if (rest > 0) add_matmul(memory.narrow(0, most, rest), grad.narrow(1, most, rest).t(), x);
}

std::pair<at::Tensor, at::Tensor> cast_parameters(const at::Tensor& given_weight, const at::Tensor& bias,
                                                  int64_t width, at::ScalarType type) {
  if (type == at::kFloat && width == given_weight.size(0)) return {given_weight, bias};
  const at::Tensor weight = dense(given_weight);
  const at::Tensor cast_weight = at::empty({width, weight.size(1)}, weight.options().dtype(type));
  const at::Tensor cast_bias = bias.defined() ? at::empty({width}, cast_weight.options()) : at::Tensor();
  launch("dtrain::cast_parameters", {.reads = {weight, bias}, .writes = {cast_weight, cast_bias}},
         launchers().cast_parameters,
         {.shape = {.rows = weight.size(0), .width = weight.size(1)},
          .padded_rows = width,
          .weight = floats(weight),
          .bias = floats(bias),
          .cast_weight = values_of(cast_weight),
          .cast_bias = values_of(cast_bias)});
  return {cast_weight, cast_bias};
}

/// Adds the bias's gradient to `memory`, if defined. Returns `grad`, masked by the ReLU if there is one.
at::Tensor add_bias_gradient(const at::Tensor& memory, const at::Tensor& grad,
                             const at::Tensor& relu_output) {
  if (!memory.defined() && !relu_output.defined()) return grad;
  const cuda_kernels::Shape shape{.rows = grad.size(0), .width = grad.size(1)};
  const at::Tensor masked = relu_output.defined() ? at::empty_like(grad) : at::Tensor();
  const at::Tensor scratch = new_floats(launchers().bias_gradient_scratch(shape), grad);
  launch("dtrain::bias_gradient", {.reads = {grad, relu_output}, .writes = {masked, scratch, memory}},
         launchers().bias_gradient,
         {.shape = shape,
          .outputs = memory.defined() ? memory.numel() : 0,
          .grad = values_of(grad),
          .relu_output = values_of(relu_output),
          .masked = values_of(masked),
          .scratch = floats(scratch),
          .bias_grad = floats(memory)});
  return masked.defined() ? masked : grad;
}

}  // namespace

std::optional<LinearSignature> linear_signature(const at::Tensor& x, const at::Tensor& weight,
                                                const at::Tensor& bias) {
  if (!trains_on_kernels(x) || weight.dim() != 2 || weight.numel() == 0 || x.size(-1) != weight.size(1) ||
      !are_floats(weight, weight.numel(), x) ||
      (bias.defined() && (bias.dim() != 1 || !are_floats(bias, weight.size(0), x)))) {
    return std::nullopt;
  }
  const at::ScalarType matmul_dtype = device::Autocast::matmul_dtype(x.device());
  if (matmul_dtype == at::kFloat && x.scalar_type() != at::kFloat) return std::nullopt;
  return LinearSignature{.inputs = weight.size(1),
                         .outputs = weight.size(0),
                         .x = x.scalar_type(),
                         .matmul_dtype = matmul_dtype,
                         .bias = bias.defined(),
                         .relu = false};
}

at::Tensor matmul_forward(const LinearSignature& signature, int64_t width, const at::Tensor& x,
                          const at::Tensor& weight, const at::Tensor& bias, Tensors& saved) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  const at::Tensor cast_x = x.to(signature.matmul_dtype);
  const auto [cast_weight, cast_bias] = cast_parameters(weight, bias, width, signature.matmul_dtype);
  saved = {cast_x, cast_weight, weight, bias};
  return bias.defined() ? at::addmm(cast_bias, cast_x, cast_weight.t()) : at::mm(cast_x, cast_weight.t());
}

Tensors matmul_backward(Context* context, const Tensors& saved, at::Tensor grad,
                        const at::Tensor& relu_output) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  const ParameterGradient weight(saved[kWeight]);
  const ParameterGradient bias(saved[kBias]);
  grad = add_bias_gradient(bias.memory, dense(grad), relu_output);
  if (weight.memory.defined()) add_weight_gradient(weight.memory, grad, saved[kCastInput]);
  return {context->needs_input_grad(0) ? at::mm(grad, saved[kCastWeight]) : at::Tensor(), weight.returned,
          bias.returned};
}

}  // namespace dtrain::ops::cuda
