#pragma once

#include "dtrain/core/arithmetic.hpp"
#include "dtrain/device/named_tensors.hpp"

namespace dtrain::optim {

/// Float tensors that are stored end to end in one flat tensor, so that one kernel or one all-reduce covers
/// them all. Each starts on a 64-byte boundary and keeps its strides. The gaps hold zeros.
class Arena {
 public:
  /// Moves the tensors' values into the arena, on `device`, and points the tensors at them there.
  Arena(const NamedTensors& tensors, c10::Device device);

  /// Rounds a number of floats up to the next 64-byte boundary. Kernels take different code paths for
  /// different alignments, which would change the last bits of results.
  static int64_t aligned(int64_t floats) { return round_up(floats, 64 / int64_t{sizeof(float)}); }

  [[nodiscard]] const NamedTensors& tensors() const { return tensors_; }
  [[nodiscard]] const at::Tensor& flat() const { return flat_; }
  [[nodiscard]] int64_t size() const { return flat_.numel(); }
  /// Splits another flat tensor of this size into the same shapes, as for gradients or optimizer state.
  [[nodiscard]] NamedTensors views_of(const at::Tensor& flat) const;
  /// The position in `flat()` of each tensor that has at least `min_dims` dimensions.
  [[nodiscard]] std::vector<Range> ranges(int64_t min_dims = 0) const;

 private:
  NamedTensors tensors_;
  std::vector<int64_t> offsets_;
  at::Tensor flat_;
};

}  // namespace dtrain::optim
