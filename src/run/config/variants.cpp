#include "dtrain/run/config/variants.hpp"

#include <ranges>

namespace dtrain::run {
namespace {

std::string rounded(double value) { return fmt::format("{:.3g}", value); }

/// Returns the keys that switch `config` to another optimizer, which is to have `wanted` at `batch`.
config::Settings switch_optimizer(const Config& config, const optim::OptimizerKind& kind,
                                  const optim::LargeBatchSettings& wanted, int64_t batch) {
  const schedule::ScaleConfig by_default{.reference_batch = config.scale.reference_batch};
  const double lr = wanted.peak_lr / schedule::scale_lr(by_default, 1, kind.is_like_sgd, batch).peak_lr;
  config::Settings keys = {{.key = "optim.name", .value = kind.name},
                           {.key = "optim.lr", .value = rounded(lr)}};
  std::ranges::copy(wanted.keys, std::back_inserter(keys));
  std::vector<optim::ParameterGroup> groups = config.optim.groups;
  for (optim::ParameterGroup& group : groups) {
    if (group.lr) group.lr = parse_real(rounded(*group.lr * lr / config.optim.lr));
  }
  if (const std::string text = optim::format_groups(groups);
      text != optim::format_groups(config.optim.groups)) {
    keys.push_back({.key = "optim.groups", .value = text});
  }
  if (config.scale.rule != by_default.rule) keys.push_back({.key = "scale.rule", .value = by_default.rule});
  if (config.scale.max_lr) keys.push_back({.key = "scale.max_lr", .value = "none"});
  return keys;
}

}  // namespace

Variant Variant::make(Config recipe, int64_t batch, const config::Settings& settings,
                      const sampling::LengthHistogram& histogram) {
  recipe.keys().apply(settings);
  recipe.batch.lanes = ceil_div(batch, recipe.batch.budget());
  Plan plan = Plan::make(recipe.plan_options({.batch = batch}), histogram, Progress());
  return {.config = std::move(recipe), .plan = std::move(plan)};
}

std::vector<report::ProbeResult::Trial> Variant::remedies() const {
  const schedule::Schedule& schedule = plan.schedule;
  const optim::LargeBatch present{.peak_lr = schedule.scaling().peak_lr,
                                  .is_like_sgd = optim::optimizer_kind(config.optim.name).is_like_sgd,
                                  .steps = schedule.total_steps(),
                                  .weight_decay = config.optim.weight_decay,
                                  .momentum = config.optim.momentum};
  std::vector<report::ProbeResult::Trial> remedies;
  for (const optim::OptimizerKind& kind : std::views::reverse(optim::optimizer_kinds())) {
    if (kind.for_large_batch == nullptr || &kind == &optim::optimizer_kind(config.optim.name)) continue;
    if (const auto wanted = kind.for_large_batch(present)) {
      remedies.push_back({.remedy = kind.name,
                          .settings = switch_optimizer(config, kind, *wanted, plan.global_batch),
                          .is_like_sgd = kind.is_like_sgd});
    }
  }
  // The cap is the learning rate that the recipe has at half this batch.
  const double cap =
      schedule::scale_lr(config.scale, config.optim.lr, present.is_like_sgd, plan.global_batch / 2).peak_lr;
  if (cap < present.peak_lr) {
    remedies.push_back({.remedy = "capped lr",
                        .settings = {{.key = "scale.max_lr", .value = rounded(cap)}},
                        .is_like_sgd = present.is_like_sgd});
  }
  const double epochs = static_cast<double>(present.steps) / static_cast<double>(schedule.steps_per_epoch());
  if (3 * schedule.warmup_steps() < present.steps) {
    remedies.push_back({.remedy = "longer warmup",
                        .settings = {{.key = "schedule.warmup", .value = rounded(epochs / 2) + "epochs"}},
                        .is_like_sgd = present.is_like_sgd});
  }
  return remedies;
}

}  // namespace dtrain::run
