#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/record_function.h>

namespace dtrain::ops {

/// Shows LibTorch's callbacks that one of dtrain's own kernels is about to read these tensors, as they see
/// for ATen's operators. Every operation must announce each argument that could be a weight, here or in a
/// `RecordedMultiply`, since under optim.shard a forward pass waits for a weight only when it sees it used.
template <class... Tensors>
void record_reads(const Tensors&... tensors) {
  at::RecordFunction record(at::RecordScope::USER_SCOPE);
  if (!record.isActive()) return;
  const std::vector<c10::IValue> inputs = {tensors...};
  record.before("dtrain::read", &inputs);
}

/// Shows a profiler that this scope multiplies `x` by `other`, with `multiply_adds`, which is a function that
/// counts them. LibTorch's profiler sees ATen's operators, but would miss dtrain's own kernels.
class RecordedMultiply {
 public:
  /// The record's name. Its inputs are `x`, `other` and the count.
  static constexpr const char* kName = "dtrain::multiply";

  template <class Count>
  RecordedMultiply(const at::Tensor& x, const at::Tensor& other, Count multiply_adds) {
    if (!record_.isActive()) return;
    inputs_ = {x, other, int64_t{multiply_adds()}};
    record_.before(kName, &inputs_);
  }

  /// Counts a layer that takes each row along the last axis of `x` through all of `weight`.
  static RecordedMultiply of_rows(const at::Tensor& x, const at::Tensor& weight) {
    return {x, weight, [&] { return x.numel() / std::max<int64_t>(x.size(-1), 1) * weight.numel(); }};
  }

 private:
  std::vector<c10::IValue> inputs_;
  at::RecordFunction record_{at::RecordScope::USER_SCOPE};
};

}  // namespace dtrain::ops
