#include "dtrain/optim/optimizer.hpp"

#include <ATen/core/functional.h>

#include "dtrain/core/error.hpp"
#include "dtrain/core/patterns.hpp"
#include "optim/built_in.hpp"

namespace dtrain::optim {

std::vector<ParameterGroup> parse_groups(std::string_view text) {
  const auto wrong_form = [] {
    return InputError(
        "write each group as its name patterns and then lr=X, weight_decay=X or both, with no spaces round "
        "the =, as in: conv1 layer* lr=0.001, fc weight_decay=0");
  };
  std::vector<ParameterGroup> groups;
  for (const std::string_view item : split(text, ",")) {
    ParameterGroup& group = groups.emplace_back();
    for (const std::string_view word : split_words(item)) {
      const size_t equals = word.find('=');
      if (equals == std::string_view::npos && !group.lr && !group.weight_decay) {
        group.patterns.emplace_back(word);
        continue;
      }
      const std::string_view name = word.substr(0, equals);
      const std::optional<double> value = parse_real(word.substr(equals + 1));
      if ((name != "lr" && name != "weight_decay") || !value || *value < 0) throw wrong_form();
      if (std::exchange(name == "lr" ? group.lr : group.weight_decay, value)) throw wrong_form();
    }
    if (group.patterns.empty() || (!group.lr && !group.weight_decay)) throw wrong_form();
  }
  return groups;
}

std::string format_groups(const std::vector<ParameterGroup>& groups) {
  std::vector<std::string> items;
  for (const ParameterGroup& group : groups) {
    std::string& item = items.emplace_back(join(group.patterns, " "));
    if (group.lr) item += fmt::format(" lr={}", *group.lr);
    if (group.weight_decay) item += fmt::format(" weight_decay={}", *group.weight_decay);
  }
  return join(items, ", ");
}

std::vector<ops::UpdateGroup> OptimizerSetup::group_of_each(
    const std::function<double(const at::Tensor&)>& lr_factor) const {
  for (const ParameterGroup& group : config.groups) {
    check_patterns("optim.groups, which cannot take frozen weights", group.patterns,
                   names_of(weights.tensors()));
    if (group.lr > 0 && config.lr == 0) {
      throw InputError(
          "optim.groups: learning rates follow optim.lr, which cannot be 0. Use model.freeze for the rest.");
    }
  }
  const std::vector<Range> ranges = weights.ranges();
  std::vector<ops::UpdateGroup> each;
  for (size_t i = 0; i < ranges.size(); ++i) {
    const auto& [name, tensor] = weights.tensors()[i];
    ops::UpdateGroup& settings = each.emplace_back(
        ops::UpdateGroup{.ranges = {ranges[i]},
                         .weight_decay = config.decay_all || tensor.dim() > 1 ? config.weight_decay : 0,
                         .lr_factor = lr_factor(tensor)});
    for (const ParameterGroup& group : config.groups) {
      if (!matches_any_pattern(group.patterns, name)) continue;
      settings.weight_decay = group.weight_decay.value_or(settings.weight_decay);
      if (group.lr && config.lr > 0) settings.lr_factor *= *group.lr / config.lr;
      break;
    }
  }
  return each;
}

std::vector<ops::UpdateGroup> OptimizerSetup::groups() const {
  std::vector<ops::UpdateGroup> merged;
  for (const ops::UpdateGroup& one : group_of_each([](const at::Tensor&) { return 1.0; })) {
    const auto same = std::ranges::find_if(merged, [&](const ops::UpdateGroup& other) {
      return other.weight_decay == one.weight_decay && other.lr_factor == one.lr_factor;
    });
    if (same == merged.end()) {
      merged.push_back(one);
    } else {
      same->ranges.push_back(one.ranges.front());
    }
  }
  if (merged.size() == 1) merged.front().ranges = {{.begin = 0, .end = weights.size()}};
  return merged;
}

void OptimConfig::declare(config::Keys& keys) {
  const auto names = c10::fmap(optimizer_kinds(), [](const OptimizerKind& kind) { return kind.name; });
  keys.add("optim.name", name, "the optimizer").one_of(names);
  keys.add("optim.lr", lr, "the peak learning rate at the reference batch").at_least(0);
  keys.add("optim.momentum", momentum, "the momentum of SGD, LARS and Muon, or beta1 of Adam, AdamW and LAMB")
      .fraction();
  keys.add("optim.weight_decay", weight_decay, "the weight decay coefficient").at_least(0);
  keys.add("optim.decay_all", decay_all, "whether weight decay also applies to biases and norm layers");
  keys.add("optim.clip", clip, "clip the mean gradient to this norm; 0 is off").at_least(0);
  keys.add("optim.ema", ema, "the decay of a moving average of the weights, at the reference batch; 0 is off")
      .fraction();
  keys.add_parsed(
      "optim.groups", [this](std::string_view text) { groups = parse_groups(text); },
      [this] { return format_groups(groups); },
      "parameters with their own learning rate or weight decay, as in layer* lr=0.001, fc weight_decay=0");
  keys.add("optim.shard", shard, "auto",
           "whether each rank keeps only its share of the optimizer's state; auto does from 10 million "
           "trained "
           "parameters")
      .resume(config::OnResume::free);
  config::declare_kinds(optimizer_kinds(), keys, own);
}

std::span<const OptimizerKind> optimizer_kinds() {
#define DTRAIN_DESCRIBE_OPTIMIZER(function) function(),
  static const std::vector<OptimizerKind> kinds = {DTRAIN_BUILT_IN_OPTIMIZERS(DTRAIN_DESCRIBE_OPTIMIZER)};
  return kinds;
}

const OptimizerKind& optimizer_kind(const std::string& name) {
  const auto found = std::ranges::find(optimizer_kinds(), name, &OptimizerKind::name);
  if (found == optimizer_kinds().end()) throw InputError("there is no optimizer {}.", excerpt(name));
  return *found;
}

std::unique_ptr<Optimizer> make_optimizer(const OptimizerSetup& setup) {
  return optimizer_kind(setup.config.name).make(setup);
}

}  // namespace dtrain::optim
