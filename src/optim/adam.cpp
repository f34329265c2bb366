// Adam and AdamW as in PyTorch, and LAMB (You et al. 2020), which scales each matrix's step by its norm.
#include "optim/built_in.hpp"
#include "optim/fused.hpp"

namespace dtrain::optim {
namespace {

struct AdamConfig {
  double beta2 = 0.999;
  double epsilon = 1e-8;

  void declare(config::Keys& keys) {
    keys.add("optim.beta2", beta2, "the beta2 of Adam, AdamW and LAMB").fraction();
    keys.add("optim.epsilon", epsilon, "the epsilon of Adam, AdamW and LAMB").at_least(1e-30);
  }
};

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
  return {.name = name, .make = make, .keys = {config::keys_of<AdamConfig>}};
}

}  // namespace

OptimizerKind adam_optimizer() { return adam_variant<ops::UpdateRule::Kind::adam>("adam"); }
OptimizerKind adamw_optimizer() { return adam_variant<ops::UpdateRule::Kind::adamw>("adamw"); }
OptimizerKind lamb_optimizer() { return adam_variant<ops::UpdateRule::Kind::lamb>("lamb"); }

}  // namespace dtrain::optim
