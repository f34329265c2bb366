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
                       .first_moment = new_moment(),
                       .second_moment = moments_.size() > 1 ? new_moment() : at::Tensor(),
                       .steps = at::zeros({}, weights_.flat().options()),
                       .average = setup.average,
                       .groups = setup.groups(),
                       .matrices = weights_.ranges(/*min_dims=*/2),
                       .share = weights_.share()}) {}

  ops::UpdateOutcome update(const ops::UpdateArguments& arguments) override { return update_(arguments); }

  [[nodiscard]] device::StateDict state_dict() const override {
    const ops::UpdateState& state = update_.state();
    device::StateDict tensors = {{.path = "optimizer/step", .whole = state.steps}};
    for (size_t i = 0; i < moments_.size(); ++i) {
      append(tensors, weights_.state_of("optimizer/" + moments_[i],
                                        i == 0 ? state.first_moment : state.second_moment));
    }
    return tensors;
  }

 private:
  [[nodiscard]] at::Tensor new_moment() const { return weights_.share().own_zeros(weights_.flat()); }

  const Arena& weights_;
  std::vector<std::string> moments_;
  ops::Update update_;
};

}  // namespace dtrain::optim
