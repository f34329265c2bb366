#include "dtrain/ops/gradients.hpp"

#include <torch/csrc/autograd/functions/accumulate_grad.h>

namespace dtrain::ops {
namespace {

thread_local bool gradients_in_place = false;

/// Returns the parameter that `input` is, or is a split or the transpose of. The result is undefined if there
/// is none.
at::Tensor parameter_behind(const at::Tensor& input) {
  const auto& node = input.grad_fn();
  if (!node) return input;
  const std::string name = node->name();
  if ((name != "SplitWithSizesBackward0" && name != "TBackward0") || !node->tensor_pre_hooks().empty()) {
    return {};
  }
  const auto* leaf = dynamic_cast<torch::autograd::AccumulateGrad*>(node->next_edge(0).function.get());
  return leaf == nullptr ? at::Tensor() : leaf->variable;
}

}  // namespace

InPlaceGradients::InPlaceGradients() { gradients_in_place = true; }
InPlaceGradients::~InPlaceGradients() { gradients_in_place = false; }

at::Tensor gradient_buffer(const at::Tensor& input) {
  return input.defined() && input.is_contiguous() ? strided_gradient_buffer(input) : at::Tensor();
}

at::Tensor strided_gradient_buffer(const at::Tensor& input) {
  if (!gradients_in_place || !input.requires_grad() || !input.is_non_overlapping_and_dense()) return {};
  const at::Tensor parameter = parameter_behind(input);
  // A parameter's hooks may change its gradient, so a parameter with hooks must go through autograd.
  if (!parameter.defined() || !torch::autograd::impl::hooks(parameter).empty()) return {};
  const at::Tensor& grad = parameter.grad();
  if (!grad.defined() || grad.scalar_type() != at::kFloat || grad.strides() != parameter.strides()) return {};
  if (parameter.is_same(input)) return grad;
  return grad.as_strided(input.sizes(), input.strides(),
                         grad.storage_offset() + input.storage_offset() - parameter.storage_offset());
}

}  // namespace dtrain::ops
