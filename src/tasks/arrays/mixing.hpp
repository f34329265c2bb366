#pragma once

#include <ATen/core/Tensor.h>

#include "dtrain/loader/augment.hpp"

namespace dtrain::tasks {

/// Mixup (Zhang et al. 2018) and CutMix (Yun et al. 2019), which mix each sample of a batch with the one
/// before it. If both are on, a batch gets one of them. The choice is in the values of the tensors that
/// `draw` gives, and not in their shapes, so that one CUDA graph serves every batch.
struct Mixing {
  /// The alphas of the two, of which 0 is off.
  double mixup = 0;
  double cutmix = 0;
  /// The size of the images, which only CutMix needs.
  images::Size image;

  [[nodiscard]] bool is_on() const { return mixup > 0 || cutmix > 0; }
  /// Makes the choices for the samples at these positions of the dataset. The last tensor is the share that
  /// each sample keeps of its own label.
  [[nodiscard]] std::vector<at::Tensor> draw(RandomKey epoch, std::span<const int64_t> positions) const;
  /// Mixes a batch of inputs, whose rows are on `row_axis`. The tensors from `draw` must end `drawn`.
  [[nodiscard]] at::Tensor apply(const at::Tensor& inputs, int64_t row_axis,
                                 std::span<const at::Tensor> drawn) const;
};

}  // namespace dtrain::tasks
