#pragma once

#include <ATen/core/Tensor.h>

namespace dtrain::ops {

/// A scope in which this thread's backward passes may add a parameter's gradient directly to its `grad`,
/// which saves a temporary tensor and a pass over it. Do not call `torch::autograd::grad` inside the scope.
class InPlaceGradients {
 public:
  InPlaceGradients();
  InPlaceGradients(const InPlaceGradients&) = delete;
  InPlaceGradients& operator=(const InPlaceGradients&) = delete;
  ~InPlaceGradients();
};

/// Returns the contiguous fp32 part of a `grad` that backward may add the gradient of `input` to, if `input`
/// is a parameter or a split of one. Backward must then return no gradient for `input`. The result is
/// undefined if the gradient has to go through autograd.
at::Tensor gradient_buffer(const at::Tensor& input);
/// The same for any `input` without gaps, such as a parameter's transpose or a channels-last filter. The
/// result has the strides of `input`.
at::Tensor strided_gradient_buffer(const at::Tensor& input);

}  // namespace dtrain::ops
