// Adam and AdamW as in PyTorch, and LAMB (You et al. 2020), which scales each matrix's step by its norm.
#include <cmath>

#include "optim/adam_config.hpp"
#include "optim/built_in.hpp"
#include "optim/fused.hpp"

namespace dtrain::optim {
namespace {

/// LAMB's learning rate is the share of its norm by which a matrix moves in a step. Such steps add up like a
/// random walk, so a run with fewer of them needs longer ones.
std::optional<LargeBatchSettings> lamb_for(const LargeBatch& batch) {
  if (batch.is_like_sgd) return std::nullopt;
  return LargeBatchSettings{.peak_lr = 1 / std::sqrt(static_cast<double>(batch.steps))};
}

template <ops::UpdateRule::Kind kind>
OptimizerKind adam_variant(const char* name) {
  const auto make = [](const OptimizerSetup& setup) -> std::unique_ptr<Optimizer> {
    const auto own = setup.config.own.get<AdamConfig>();
    const ops::UpdateRule rule{.kind = kind,
                               .momentum = setup.config.momentum,
                               .beta2 = own.beta2,
                               .epsilon = own.epsilon,
                               .max_grad_norm = setup.config.clip};
    return std::make_unique<FusedOptimizer>(setup, rule, std::vector<std::string>{"exp_avg", "exp_avg_sq"});
  };
  const auto bytes = [](const WeightCounts& weights) {
    return OptimizerBytes{.state = 8 * weights.all,
                          .scratch = kind == ops::UpdateRule::Kind::lamb ? 4 * weights.all : 0};
  };
  return {.name = name, .make = make, .bytes = bytes, .keys = {config::keys_of<AdamConfig>}};
}

}  // namespace

OptimizerKind adam_optimizer() { return adam_variant<ops::UpdateRule::Kind::adam>("adam"); }
OptimizerKind adamw_optimizer() { return adam_variant<ops::UpdateRule::Kind::adamw>("adamw"); }
OptimizerKind lamb_optimizer() {
  OptimizerKind kind = adam_variant<ops::UpdateRule::Kind::lamb>("lamb");
  kind.for_large_batch = lamb_for;
  return kind;
}

}  // namespace dtrain::optim
