#pragma once

#include <ATen/ATen.h>

#include "dtrain/optim/optimizer.hpp"

namespace dtrain::optim {

/// An optimizer that is one call of `ops::Update`, a fused pass over the whole arena.
class FusedOptimizer final : public Optimizer {
 public:
  /// `moments` has PyTorch's names for the one or two state tensors that `rule` keeps for each parameter.
  FusedOptimizer(const OptimizerSetup& setup, const ops::UpdateRule& rule, std::vector<std::string> moments)
      : Optimizer(setup),
        weights_(setup.weights),
        moments_(std::move(moments)),
        update_(rule, {.weights = weights_.flat(),
                       .first_moment = at::zeros_like(weights_.flat()),
                       .second_moment = moments_.size() > 1 ? at::zeros_like(weights_.flat()) : at::Tensor(),
                       .steps = at::zeros({}, weights_.flat().options()),
                       .average = setup.average,
                       .groups = setup.groups(),
                       .matrices = weights_.ranges(/*min_dims=*/2)}) {}

  ops::UpdateOutcome update(const ops::UpdateArguments& arguments) override { return update_(arguments); }

  [[nodiscard]] NamedTensors state_dict() const override {
    const ops::UpdateState& state = update_.state();
    NamedTensors tensors = {{"step", state.steps}};
    for (size_t i = 0; i < moments_.size(); ++i) {
      append(tensors,
             in_group(moments_[i], weights_.views_of(i == 0 ? state.first_moment : state.second_moment)));
    }
    return in_group("optimizer", tensors);
  }

 private:
  const Arena& weights_;
  std::vector<std::string> moments_;
  ops::Update update_;
};

}  // namespace dtrain::optim
