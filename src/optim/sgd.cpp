// SGD as in PyTorch, and LARS (You et al. 2017), which scales each weight matrix's step by its norm.
#include <fmt/format.h>

#include <cmath>

#include "optim/built_in.hpp"
#include "optim/fused.hpp"

namespace dtrain::optim {
namespace {

struct SgdConfig {
  bool nesterov = false;

  void declare(config::Keys& keys) {
    keys.add("optim.nesterov", nesterov, "whether SGD and LARS use Nesterov momentum");
  }
};

struct LarsConfig {
  double trust = 0.001;

  void declare(config::Keys& keys) {
    keys.add("optim.trust", trust, "the trust coefficient of LARS").positive();
  }
};

/// The learning rate stays, for the vectors. Times the trust, it is the share of its norm by which a matrix
/// moves in a step, before momentum.
std::optional<LargeBatchSettings> lars_for(const LargeBatch& batch) {
  if (!batch.is_like_sgd) return std::nullopt;
  const double trust = 0.5 / std::sqrt(static_cast<double>(batch.steps)) / batch.peak_lr;
  return LargeBatchSettings{.peak_lr = batch.peak_lr,
                            .keys = {{.key = "optim.trust", .value = fmt::format("{:.2g}", trust)},
                                     {.key = "optim.decay_all", .value = "false"}}};
}

template <ops::UpdateRule::Kind kind>
OptimizerKind sgd_variant(const char* name) {
  const auto make = [](const OptimizerSetup& setup) -> std::unique_ptr<Optimizer> {
    const auto own = setup.config.own.get<SgdConfig>();
    const ops::UpdateRule rule{.kind = kind,
                               .momentum = setup.config.momentum,
                               .nesterov = own.nesterov,
                               .max_grad_norm = setup.config.clip,
                               .trust_coefficient = setup.config.own.get<LarsConfig>().trust};
    return std::make_unique<FusedOptimizer>(setup, rule, std::vector<std::string>{"momentum_buffer"});
  };
  const auto bytes = [](const WeightCounts& weights) { return OptimizerBytes{.state = 4 * weights.all}; };
  return {
      .name = name, .make = make, .bytes = bytes, .keys = {config::keys_of<SgdConfig>}, .is_like_sgd = true};
}

}  // namespace

OptimizerKind sgd_optimizer() { return sgd_variant<ops::UpdateRule::Kind::sgd>("sgd"); }
OptimizerKind lars_optimizer() {
  OptimizerKind kind = sgd_variant<ops::UpdateRule::Kind::lars>("lars");
  kind.keys.push_back(config::keys_of<LarsConfig>);
  kind.for_large_batch = lars_for;
  return kind;
}

}  // namespace dtrain::optim
