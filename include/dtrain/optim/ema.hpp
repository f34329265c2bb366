#pragma once

#include "dtrain/device/stateful.hpp"
#include "dtrain/ops/update.hpp"
#include "dtrain/optim/arena.hpp"

namespace dtrain::optim {

/// An exponential moving average (EMA) of a model's weights and BatchNorm statistics. It is normalised by the
/// total weight of the steps so far, so the initial weights do not linger in it.
class Ema final : public device::Stateful {
 public:
  /// The arenas must outlive this object.
  Ema(double decay, const Arena& weights, const Arena& statistics);

  /// Forgets all steps so far.
  void restart();
  /// The weights' average, for the optimizer, which updates it and the total weight in its own pass.
  [[nodiscard]] ops::MovingAverage weight_average() const {
    return {.decay = decay_, .values = averages_.front().second, .total_weight = total_weight_};
  }
  /// Call this after the optimizer's update. `applied` is false on the device if the step was skipped.
  void update_statistics(const at::Tensor& applied);
  /// Runs `work` with the averages in the arenas, and then puts the arenas' own values back. Meanwhile
  /// the weights wait in `spare`, which has their size, and is left as zeros. Collective: all ranks must call
  /// it.
  void with_averages(const at::Tensor& spare, const std::function<void()>& work) const;

  [[nodiscard]] device::StateDict state_dict() const override;
  void load_state_dict(const device::SavedState& saved) override;

 private:
  double decay_;
  /// Each arena, with this rank's share of its average.
  std::vector<std::pair<const Arena*, at::Tensor>> averages_;
  /// The sum of the weights that the steps have in the mean.
  at::Tensor total_weight_;
};

}  // namespace dtrain::optim
