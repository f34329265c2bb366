// Adam and AdamW as PyTorch defines them, and LAMB (You et al. 2020), which sizes each weight matrix's step
// by its norm.
#include "optim/built_in.hpp"
#include "optim/fused.hpp"

namespace dtrain {
namespace {

struct AdamConfig {
  double beta2 = 0.999;
  double epsilon = 1e-8;

  void declare(Keys& keys) {
    keys.add("optim.beta2", beta2, "the beta2 of Adam, AdamW and LAMB").fraction();
    keys.add("optim.epsilon", epsilon, "the epsilon of Adam, AdamW and LAMB").at_least(1e-30);
  }
};

template <ops::UpdateRule::Kind kind>
std::unique_ptr<Optimizer> make_adam(const OptimizerSetup& setup) {
  const auto own = setup.config.own.get<AdamConfig>();
  const ops::UpdateRule rule{.kind = kind,
                             .momentum = setup.config.momentum,
                             .beta2 = own.beta2,
                             .epsilon = own.epsilon,
                             .clip = setup.config.clip};
  return std::make_unique<FusedOptimizer>(setup, rule, std::vector<std::string>{"exp_avg", "exp_avg_sq"});
}

}  // namespace

OptimizerKind adam_optimizer() {
  return {.name = "adam", .make = make_adam<ops::UpdateRule::Kind::adam>, .keys = {keys_of<AdamConfig>}};
}

OptimizerKind adamw_optimizer() {
  return {.name = "adamw", .make = make_adam<ops::UpdateRule::Kind::adamw>, .keys = {keys_of<AdamConfig>}};
}

OptimizerKind lamb_optimizer() {
  return {.name = "lamb", .make = make_adam<ops::UpdateRule::Kind::lamb>, .keys = {keys_of<AdamConfig>}};
}

}  // namespace dtrain
