
#include "support.hpp"

namespace dtrain::ops::cuda {
namespace {

struct DropoutOptions {
  DropoutSignature signature;
  DropoutMask mask;
  double epsilon = kNormEpsilon;
};

cuda_kernels::Shape rows_of(const at::Tensor& x) {
  return {.rows = x.numel() / x.size(-1), .width = x.size(-1)};
}

/// Builds the kernel's dropout arguments. The shape comes from `like`, because `x` may be undefined.
cuda_kernels::Branch branch_of(const DropoutOptions& options, const at::Tensor& x, const at::Tensor& like) {
  const DropoutSignature& signature = options.signature;
  const at::Tensor& key = options.mask.key;
  return {.x = values_of(x),
          .activation = signature.activation,
          .key = key.defined() ? static_cast<const uint64_t*>(key.const_data_ptr()) : nullptr,
          .salt = static_cast<uint64_t>(options.mask.salt),
          .threshold = DropoutMask::threshold_of(signature.rate),
          .scale = static_cast<float>(signature.factor / (1 - signature.rate)),
          .sample_size = like.numel() / like.size(0)};
}

at::Tensor new_like(const at::Tensor& like, at::ScalarType type) {
  return type == kAbsent ? at::Tensor() : at::empty(like.sizes(), like.options().dtype(type));
}

/// Returns residual + dropout(x), unless that is just x, followed by its LayerNorm if the signature has one.
struct DropoutNorm : torch::autograd::Function<DropoutNorm> {
  static Tensors forward(Context* context, const at::Tensor& x,
                         const std::optional<at::Tensor>& given_residual,
                         const std::optional<at::Tensor>& given_weight,
                         const std::optional<at::Tensor>& given_bias, const DropoutOptions& options) {
    const DropoutSignature& signature = options.signature;
    const at::Tensor residual = given_residual.value_or(at::Tensor());
    const at::Tensor weight = given_weight.value_or(at::Tensor());
    const at::Tensor bias = given_bias.value_or(at::Tensor());
    const at::ScalarType sum_type =
        residual.defined() ? at::promote_types(signature.x, signature.residual) : signature.x;
    const at::Tensor sum = new_like(x, signature.sums() ? sum_type : kAbsent);
    const at::Tensor normal = new_like(x, signature.normalized);
    const at::Tensor moments = normal.defined() ? new_floats(2 * rows_of(x).rows, x) : at::Tensor();
    launch(normal.defined() ? "dtrain::layer_norm" : "dtrain::dropout",
           {.reads = {x, residual, weight, bias, options.mask.key}, .writes = {sum, normal, moments}},
           launchers().dropout_norm,
           {.shape = rows_of(x),
            .branch = branch_of(options, x, x),
            .residual = values_of(residual),
            .weight = floats(weight),
            .bias = floats(bias),
            .epsilon = static_cast<float>(options.epsilon),
            .sum = values_of(sum),
            .normal = values_of(normal),
            .moments = floats(moments)});
    const at::Tensor& before_norm = sum.defined() ? sum : x;
    context->save_for_backward({signature.activation == Activation::none ? at::Tensor() : x,
                                normal.defined() ? before_norm : at::Tensor(), moments, weight, bias});
    context->set_materialize_grads(false);
    save_options(context, options);
    if (sum.defined() && normal.defined()) return {sum, normal};
    return {sum.defined() ? sum : normal};
  }

  static Tensors backward(Context* context, const Tensors& grad_outputs) {
    const auto& options = saved_options<DropoutOptions>(context);
    const DropoutSignature& signature = options.signature;
    const at::Tensor sum_grad = signature.sums() ? dense(grad_outputs.front()) : at::Tensor();
    const at::Tensor normal_grad =
        signature.normalized == kAbsent ? at::Tensor() : dense(grad_outputs.back());
    const bool normalizes = normal_grad.defined();
    const at::Tensor& like = normalizes ? normal_grad : sum_grad;
    if (!like.defined()) return Tensors(5);

    Tensors saved = context->get_saved_variables();
    if (!normalizes) std::fill(saved.begin() + 1, saved.end(), at::Tensor());
    const at::Tensor& x = saved[0];
    const at::Tensor& sum = saved[1];
    const at::Tensor& moments = saved[2];
    const at::Tensor& weight = saved[3];
    const ParameterGradient weight_grad(weight);
    const ParameterGradient bias_grad(saved[4]);
    const at::Tensor x_grad = new_like(like, signature.x);
    const at::Tensor residual_grad = new_like(like, normalizes ? signature.residual : kAbsent);
    const at::Tensor scratch =
        new_floats(normalizes ? launchers().layer_norm_scratch(rows_of(like)) : 0, like);
    launch(normalizes ? "dtrain::layer_norm_backward" : "dtrain::dropout_backward",
           {.reads = {x, sum, moments, weight, sum_grad, normal_grad, options.mask.key},
            .writes = {x_grad, residual_grad, scratch, weight_grad.memory, bias_grad.memory}},
           launchers().dropout_norm_backward,
           {.shape = rows_of(like),
            .branch = branch_of(options, x, like),
            .sum_grad = values_of(sum_grad),
            .weight = floats(weight),
            .normal_grad = values_of(normal_grad),
            .sum = values_of(sum),
            .moments = floats(moments),
            .scratch = floats(scratch),
            .x_grad = values_of(x_grad),
            .residual_grad = values_of(residual_grad),
            .weight_grad = floats(weight_grad.memory),
            .bias_grad = floats(bias_grad.memory)});
    const bool passes_through = !normalizes && signature.residual != kAbsent;
    return {x_grad, passes_through ? sum_grad : residual_grad, weight_grad.returned, bias_grad.returned, {}};
  }
};

/// Returns the signature of dropout with no LayerNorm, or nothing if the kernel cannot take the arguments.
std::optional<DropoutSignature> dropout_signature(const at::Tensor& x, const at::Tensor& residual,
                                                  const DropoutMask& mask, const BeforeDropout& first) {
  if (!trains_on_kernels(x) || x.dim() < 2) return std::nullopt;
  if (residual.defined() && (!trains_on_kernels(residual) || residual.sizes() != x.sizes())) {
    return std::nullopt;
  }
  if (mask.rate > 0 && (mask.key.device() != x.device() || mask.key.scalar_type() != at::kLong)) {
    return std::nullopt;
  }
  return DropoutSignature{.width = x.size(-1) % 8 == 0 ? 8 : 1,
                          .x = x.scalar_type(),
                          .residual = residual.defined() ? residual.scalar_type() : kAbsent,
                          .normalized = kAbsent,
                          .activation = first.activation,
                          .rate = mask.rate,
                          .factor = first.factor};
}

}  // namespace

LayerNormOutput unchecked::dropout_norm(const DropoutSignature& signature, const at::Tensor& x,
                                        const at::Tensor& residual, const DropoutMask& mask,
                                        const LayerNormParameters& norm) {
  const Tensors outputs = DropoutNorm::apply(dense(x), if_defined(dense(residual)),
                                             if_defined(dense(norm.weight)), if_defined(dense(norm.bias)),
                                             DropoutOptions{.signature = signature,
                                                            .mask = signature.rate > 0 ? mask : DropoutMask(),
                                                            .epsilon = norm.epsilon});
  return {.sum = signature.sums() ? outputs.front() : x,
          .normalized = signature.normalized == kAbsent ? at::Tensor() : outputs.back()};
}

std::optional<at::Tensor> dropout(const at::Tensor& x, const at::Tensor& residual, const DropoutMask& mask,
                                  const BeforeDropout& first) {
  // With a dropout rate of 0, use ATen for a plain addition, which takes it one kernel too, and for an
  // activation of a channels-last image, whose layout ATen keeps.
  if (mask.rate == 0 && (first.activation == Activation::none || !x.is_contiguous())) return std::nullopt;
  const std::optional<DropoutSignature> signature = dropout_signature(x, residual, mask, first);
  if (!signature || !KernelState::get().allows(*signature, x.numel() / signature->width)) return std::nullopt;
  return unchecked::dropout_norm(*signature, x, residual, mask, {}).sum;
}

std::optional<LayerNormOutput> dropout_layer_norm(const at::Tensor& x, const at::Tensor& residual,
                                                  const DropoutMask& mask, const LayerNormParameters& norm) {
  std::optional<DropoutSignature> signature = dropout_signature(x, residual, mask, {});
  if (!signature) return std::nullopt;
  const int64_t width = x.size(-1);
  // A very short row's gradient is mostly rounding error, which the start-up check would take for a bug.
  if (width < 8 || !cuda_kernels::layer_norm_fits(width) || !are_floats(norm.weight, width, x) ||
      !are_floats(norm.bias, width, x)) {
    return std::nullopt;
  }
  const at::ScalarType matmul_dtype = device::Autocast::matmul_dtype(x.device());
  if (matmul_dtype == at::kFloat && x.scalar_type() != at::kFloat) return std::nullopt;
  signature->width = width;
  signature->normalized = norm.feeds_matmul ? matmul_dtype : at::kFloat;
  if (!KernelState::get().allows(*signature, x.numel() / width)) return std::nullopt;
  return unchecked::dropout_norm(*signature, x, residual, mask, norm);
}

}  // namespace dtrain::ops::cuda
