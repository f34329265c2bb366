#pragma once

#include <torch/csrc/autograd/function.h>

#include <memory>

#include "dtrain/comm/slices.hpp"
#include "dtrain/optim/arena.hpp"

namespace dtrain::step {

/// Callbacks from a backward pass. They run on the host, outside any CUDA graph.
struct BackwardListener {
  /// Receives each gradient slice but the last, in order, once the work that completes it is queued.
  std::function<void(Range)> on_slice;
  /// Called often in an eager pass, and never in a replayed one.
  std::function<void()> on_progress;
};

/// Autograd hooks that report each slice of the gradients (a bucket, in DDP) as backward completes it.
class SliceHooks {
 public:
  SliceHooks(const optim::Arena& weights, comm::GradientSlices slices, BackwardListener listener);
  SliceHooks(const SliceHooks&) = delete;
  SliceHooks& operator=(const SliceHooks&) = delete;
  ~SliceHooks();

  /// Adds the gradient of `loss` × `scale` to the weights' `grad`. `scale` may be undefined.
  void backward(const at::Tensor& loss, const at::Tensor& scale);

 private:
  void accumulated(size_t tensor);

  comm::GradientSlices slices_;
  BackwardListener listener_;
  /// Each weight's AccumulateGrad node, which lives only while it is held, and the key of the hook on it.
  std::vector<std::pair<std::shared_ptr<torch::autograd::Node>, uintptr_t>> hooks_;
  bool in_backward_ = false;
};

}  // namespace dtrain::step
