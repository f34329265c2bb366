
#include "matmul.hpp"

namespace dtrain::ops::cuda {
namespace {

struct LinearCrossEntropy : torch::autograd::Function<LinearCrossEntropy> {
  static at::Tensor forward(Context* context, const at::Tensor& x, const at::Tensor& weight,
                            const std::optional<at::Tensor>& bias, const LinearSignature& signature,
                            const Labels& labels) {
    Tensors saved;
    const int64_t width = round_up(signature.outputs, cuda_kernels::kClassMultiple);
    const at::Tensor logits = matmul_forward(signature, width, x, weight, bias.value_or(at::Tensor()), saved);
    const at::Tensor ids = labels.ids.contiguous();
    const at::Tensor losses = new_floats(x.size(0), x);
    const at::Tensor log_sums = at::empty_like(losses);
    const cuda_kernels::CrossEntropy arguments{.shape = {.rows = x.size(0), .width = width},
                                               .classes = signature.outputs,
                                               .logits = values_of(logits),
                                               .labels = ids.const_data_ptr<int64_t>(),
                                               .ignored = labels.ignored,
                                               .smoothing = static_cast<float>(labels.smoothing),
                                               .losses = floats(losses),
                                               .log_sums = floats(log_sums)};
    launch("dtrain::cross_entropy", {.reads = {logits, ids}, .writes = {losses, log_sums}},
           launchers().cross_entropy, arguments);
    saved.insert(saved.end(), {logits, ids, log_sums});
    context->save_for_backward(saved);
    save_options(context, arguments);
    return losses.sum();
  }

  static Tensors backward(Context* context, const Tensors& grad_outputs) {
    const Tensors saved = context->get_saved_variables();
    const at::Tensor& logits = saved[kOperands];
    const at::Tensor& ids = saved[kOperands + 1];
    const at::Tensor& log_sums = saved[kOperands + 2];
    auto arguments = saved_options<cuda_kernels::CrossEntropy>(context);
    arguments.logits = values_of(logits);
    arguments.labels = ids.const_data_ptr<int64_t>();
    arguments.losses = nullptr;
    arguments.log_sums = floats(log_sums);
    arguments.upstream = floats(grad_outputs[0]);
    launch("dtrain::cross_entropy_backward", {.reads = {ids, log_sums, grad_outputs[0]}, .writes = {logits}},
           launchers().cross_entropy_backward, arguments);
    // The kernel has overwritten the logits with their gradient, so autograd must refuse a second backward.
    torch::autograd::impl::bump_version(logits);
    Tensors gradients = matmul_backward(context, saved, logits, {});
    gradients.resize(5);
    return gradients;
  }
};

}  // namespace

at::Tensor unchecked::linear_cross_entropy(const LinearSignature& signature, const at::Tensor& x,
                                           const at::Tensor& weight, const at::Tensor& bias,
                                           const Labels& labels) {
  return LinearCrossEntropy::apply(x.reshape({-1, signature.inputs}), weight, if_defined(bias), signature,
                                   labels);
}

std::optional<at::Tensor> linear_cross_entropy(const at::Tensor& x, const at::Tensor& weight,
                                               const at::Tensor& bias, const Labels& labels) {
  const std::optional<LinearSignature> signature = linear_signature(x, weight, bias);
  if (!signature) return std::nullopt;
  const int64_t rows = x.numel() / signature->inputs;
  if (labels.ids.numel() != rows || labels.ids.scalar_type() != at::kLong ||
      labels.ids.device() != x.device() ||
      !KernelState::get().allows(CrossEntropySignature{.linear = *signature, .smoothing = labels.smoothing},
                                 rows)) {
    return std::nullopt;
  }
  return unchecked::linear_cross_entropy(*signature, x, weight, bias, labels);
}

}  // namespace dtrain::ops::cuda
