#pragma once

#include "dtrain/device/stateful.hpp"

namespace dtrain::step {

/// What the loss is multiplied by in fp16, so that small gradients do not round to zero. As with PyTorch's
/// GradScaler, it halves when a gradient overflows, and doubles after a while in which none has. It moves on
/// the device, by the summed gradient, and so alike on all ranks.
class LossScale final : public Stateful {
 public:
  /// A lane's loss is a sum over up to `batch` terms.
  LossScale(int64_t batch, c10::Device device);

  void restart();
  /// A power of two.
  [[nodiscard]] const at::Tensor& value() const { return value_; }
  /// Takes a step's loss and the optimizer's word that it was applied. Returns 1 if it was skipped for an
  /// overflow that a lower scale may cure, and else 0.
  at::Tensor update(const at::Tensor& loss, const at::Tensor& applied);
  [[nodiscard]] NamedTensors state_dict() const override {
    return in_group("optimizer", {{"loss_scale", value_}, {"loss_scale_steps", steps_}});
  }
  /// Under run.precision mixed, the checkpoint may come from a GPU that needed no loss scale.
  void load_state_dict(const SavedState& saved) override {
    if (saved.has("optimizer/loss_scale")) saved.read_into(state_dict());
  }

 private:
  double first_;
  at::Tensor value_;
  /// Since the scale last moved.
  at::Tensor steps_;
};

}  // namespace dtrain::step
