#include "dtrain/step/loss_scale.hpp"

#include <ATen/ATen.h>

#include <bit>

namespace dtrain::step {
namespace {

/// The defaults of PyTorch's GradScaler, whose scale is meant for a mean loss and not for a sum.
constexpr double kInitialScaleOfMean = 65536;
constexpr int64_t kGrowthInterval = 2000;
/// A gradient that overflows even at this fraction of the initial scale has diverged.
constexpr double kMinFractionOfInitial = 0x1p-24;

}  // namespace

LossScale::LossScale(int64_t batch, c10::Device device)
    : initial_(kInitialScaleOfMean / static_cast<double>(std::bit_ceil(static_cast<uint64_t>(batch)))),
      value_(at::empty({}, at::device(device).dtype(at::kFloat))),
      steps_(at::empty({}, at::device(device).dtype(at::kInt))) {
  restart();
}

void LossScale::restart() {
  value_.fill_(initial_);
  steps_.zero_();
}

at::Tensor LossScale::update(const at::Tensor& loss, const at::Tensor& applied) {
  // The scale plays no part in the forward pass, so it cannot be the cause of a loss that is not finite.
  at::Tensor overflowed =
      (applied.logical_not() & loss.isfinite() & (value_ > initial_ * kMinFractionOfInitial)).to(at::kFloat);
  at::_amp_update_scale_(value_, steps_, overflowed, 2, 0.5, kGrowthInterval);
  return overflowed;
}

}  // namespace dtrain::step
