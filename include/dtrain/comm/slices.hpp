#pragma once

#include <optional>
#include <span>
#include <vector>

#include "dtrain/core/arithmetic.hpp"

namespace dtrain::comm {

/// Cuts the flat gradient buffer into slices, each of which is summed at once. A slice is what DDP calls a
/// gradient bucket. Slices are sent from the buffer's end to its start, the order in which backward fills
/// them. The cuts and their order are the same on every rank.
class GradientSlices {
 public:
  /// `tensors` lie in order in a buffer of `size` values. Each slice but the last has `least` values or more.
  /// The cuts fall on multiples of `grain`, as `size` must, and so may fall within a tensor.
  GradientSlices(std::span<const Range> tensors, int64_t size, int64_t least, int64_t grain = 1);

  [[nodiscard]] int64_t count() const { return std::ssize(slices_); }
  /// All slices, in ascending order.
  [[nodiscard]] std::vector<Range> ranges() const;
  /// The slice at the buffer's start. `next` and `next_ready` never return it: the caller sends it last.
  [[nodiscard]] Range last() const { return slices_.back().range; }

  void begin_step();
  /// Records that backward has finished the gradient of `tensors[tensor]` for this step.
  void mark_ready(size_t tensor);
  /// Returns the next slice to send, if all of its gradients are finished.
  std::optional<Range> next_ready();
  /// Returns the next slice to send, finished or not. Returns nothing once only `last` is left.
  std::optional<Range> next();

 private:
  struct Slice {
    Range range;
    int64_t tensors = 0;
    int64_t ready_tensors = 0;
  };

  std::vector<Slice> slices_;
  std::vector<size_t> slice_of_;
  size_t next_ = 0;
};

}  // namespace dtrain::comm
