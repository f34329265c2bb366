#pragma once

#include <ATen/core/ivalue.h>

#include "dtrain/optim/arena.hpp"

namespace dtrain::step {

/// Callbacks from a forward pass under optim.shard. They run on the host, outside any CUDA graph.
struct ForwardListener {
  /// Must make later work wait until this many slices of the weights, from the first, have been gathered.
  std::function<void(int64_t)> on_slices_needed;
  /// Called often in an eager pass, and never in a replayed one.
  std::function<void()> on_progress;
};

/// Lets a forward pass begin while the weights are still being gathered. It watches the inputs of every
/// operator, and reports a slice as needed just before the first that takes a weight in it.
class WeightGate {
 public:
  /// If the model may read weights where LibTorch's callbacks do not see it, `sees_all_reads` must be false.
  /// Every slice is then needed before the pass begins.
  WeightGate(const optim::Arena& weights, bool sees_all_reads, ForwardListener listener);

  /// Runs a forward pass, after which all slices have been needed.
  void run(const std::function<void()>& forward);

 private:
  void before_operator(std::span<const c10::IValue> inputs);
  /// The number of slices, from the first, that cover a value, if it is a view of the weights.
  [[nodiscard]] int64_t slices_for(const c10::IValue& value) const;
  void need(int64_t slices);

  at::Tensor weights_;
  /// The slices, or none if the weights are not sharded.
  std::vector<Range> slices_;
  bool sees_all_reads_;
  ForwardListener listener_;
  int64_t needed_ = 0;
  /// LibTorch swallows an error in a callback, so it is kept until the pass has ended.
  std::exception_ptr failure_;
};

}  // namespace dtrain::step
