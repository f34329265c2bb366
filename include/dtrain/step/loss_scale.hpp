#pragma once

#include "dtrain/device/stateful.hpp"

namespace dtrain::step {

/// The factor on the loss in fp16, which keeps small gradients from rounding to zero. As in PyTorch's
/// GradScaler, it halves when a gradient overflows, and doubles after many steps with no overflow. It is
/// updated on the device from the all-reduced gradient, so all ranks have the same value.
class LossScale final : public device::Stateful {
 public:
  /// A lane's loss is a sum over up to `batch` terms.
  LossScale(int64_t batch, c10::Device device);

  void restart();
  /// Returns the scale, which is a power of two.
  [[nodiscard]] const at::Tensor& value() const { return value_; }
  /// Updates the scale, given a step's loss and whether the optimizer applied the step. Returns 1 if the step
  /// was skipped for an overflow that a lower scale may cure, and else 0.
  at::Tensor update(const at::Tensor& loss, const at::Tensor& applied);
  [[nodiscard]] device::StateDict state_dict() const override {
    return device::replicated(in_group("optimizer", {{"loss_scale", value_}, {"loss_scale_steps", steps_}}));
  }
  /// Under run.precision mixed, the checkpoint may come from a GPU that needed no loss scale.
  void load_state_dict(const device::SavedState& saved) override {
    if (saved.has("optimizer/loss_scale")) saved.read_into(state_dict());
  }

 private:
  double initial_;
  at::Tensor value_;
  /// The number of steps since the scale last changed.
  at::Tensor steps_;
};

}  // namespace dtrain::step
