#include "dtrain/optim/optimizer.hpp"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include "dtrain/core/error.hpp"
#include "dtrain/core/patterns.hpp"
#include "dtrain/device/ops.hpp"

namespace dtrain {
namespace {

std::vector<at::Tensor> slices(const at::Tensor& flat, const std::vector<Range>& ranges) {
  std::vector<at::Tensor> pieces;
  pieces.reserve(ranges.size());
  for (const Range& range : ranges) pieces.push_back(flat.slice(0, range.begin, range.end));
  return pieces;
}

}  // namespace

void OptimConfig::declare(Keys& keys) {
  keys.add("optim.name", name, "the optimizer").one_of({"sgd", "adam", "adamw", "lars", "lamb"});
  keys.add("optim.lr", lr, "the peak rate at the reference batch").at_least(0);
  keys.add("optim.momentum", momentum, "the momentum of SGD and LARS, or the others' beta1").fraction();
  keys.add("optim.nesterov", nesterov, "Nesterov momentum, for SGD and LARS");
  keys.add("optim.beta2", beta2, "beta2, for Adam, AdamW and LAMB").fraction();
  keys.add("optim.epsilon", epsilon, "their epsilon").at_least(1e-30);
  keys.add("optim.weight_decay", weight_decay, "weight decay").at_least(0);
  keys.add("optim.decay_all", decay_all, "false spares norms and biases from weight decay");
  keys.add("optim.clip", clip, "the largest norm of the mean gradient; 0 is off").at_least(0);
  keys.add("optim.trust", trust, "LARS's trust coefficient").positive();
  keys.add("optim.ema", ema, "the decay of a moving average of the weights, at the reference batch; 0 is off")
      .fraction();
  keys.add_parsed(
      "optim.groups", [this](std::string_view text) { groups = parse_groups(text); },
      [this] { return write_groups(groups); },
      "name patterns with a rate or a decay of their own, as in layer* lr=0.001, fc weight_decay=0");
}

std::vector<Optimizer::Part> Optimizer::parts_of(const OptimConfig& config, const Arena& weights) {
  for (const ParameterGroup& group : config.groups) {
    check_patterns("optim.groups, which cannot take frozen weights", group.patterns,
                   names_of(weights.tensors()));
    if (group.lr > 0 && config.lr == 0) {
      throw InputError(
          "optim.groups: rates follow optim.lr, which cannot be 0. Use model.freeze for the rest.");
    }
  }
  const std::vector<Range> ranges = weights.ranges();
  std::vector<Part> parts;
  for (size_t i = 0; i < ranges.size(); ++i) {
    const auto& [name, tensor] = weights.tensors()[i];
    Part own{.decay = config.decay_all || tensor.dim() > 1 ? config.weight_decay : 0};
    for (const ParameterGroup& group : config.groups) {
      if (!matches_any(group.patterns, name)) continue;
      own.decay = group.weight_decay.value_or(own.decay);
      if (config.lr > 0) own.rate = group.lr.value_or(config.lr) / config.lr;
      break;
    }
    const auto same = std::ranges::find_if(
        parts, [&](const Part& part) { return part.decay == own.decay && part.rate == own.rate; });
    (same == parts.end() ? parts.emplace_back(own) : *same).ranges.push_back(ranges[i]);
  }
  if (parts.size() == 1) parts.front().ranges = {{.begin = 0, .end = weights.size()}};
  return parts;
}

Optimizer::Optimizer(OptimConfig config, const Arena& weights)
    : config_(std::move(config)),
      weights_(weights),
      whole_{.ranges = {{.begin = 0, .end = weights.size()}}},
      matrices_{.ranges = weights.ranges_of([](const at::Tensor& tensor) { return tensor.dim() > 1; })},
      parts_(parts_of(config_, weights)),
      steps_(at::zeros({}, weights.flat().options())) {
  const auto keep = [&](const char* name) { moments_.emplace_back(name, at::zeros_like(weights.flat())); };
  if (config_.is_sgd()) {
    keep("momentum_buffer");
  } else {
    keep("exp_avg");
    keep("exp_avg_sq");
  }
  if (config_.name == "lamb") direction_ = at::zeros_like(weights.flat());
}

Optimizer::Outcome Optimizer::update(const at::Tensor& gradient_sum, const at::Tensor& count,
                                     const at::Tensor& must_be_finite, double lr) {
  // A step with nothing to count is an ordinary one, whose gradient is 0.
  const at::Tensor things = count + (count == 0);
  const at::Tensor norm = ops::sum_of_squares(gradient_sum).sqrt_().div_(things);
  const at::Tensor applied = at::isfinite(norm + must_be_finite);
  const Move move{.lr = lr,
                  .divisor = config_.clip > 0 ? things * ((norm + 1e-6) / config_.clip).clamp_min(1) : things,
                  .skip = applied.logical_not().to(at::kFloat)};
  steps_.add_(applied);
  if (config_.name == "lars") {
    lars(gradient_sum, move);
  } else if (config_.name == "lamb") {
    lamb(gradient_sum, move);
  } else {
    for (const Part& part : parts_) fused(weights_.flat(), gradient_sum, part, move);
  }
  return {.grad_norm = norm, .applied = applied};
}

void Optimizer::fused(const at::Tensor& target, const at::Tensor& gradient, const Part& part,
                      const Move& move) const {
  const OptimConfig& c = config_;
  const double lr = move.lr * part.rate;
  const std::vector<at::Tensor> targets = slices(target, part.ranges);
  const std::vector<at::Tensor> gradients = slices(gradient, part.ranges);
  std::vector<at::Tensor> first = slices(moments_[0].second, part.ranges);
  if (c.is_sgd()) {
    if (c.momentum == 0) first.clear();
    return at::_fused_sgd_(targets, gradients, first, part.decay, c.momentum, lr, /*dampening=*/0, c.nesterov,
                           /*maximize=*/false, /*is_first_step=*/false, move.divisor, move.skip);
  }
  const std::vector<at::Tensor> second = slices(moments_[1].second, part.ranges);
  const std::vector<at::Tensor> steps(targets.size(), steps_);
  if (c.name == "adamw") {
    return at::_fused_adamw_(targets, gradients, first, second, {}, steps, lr, c.momentum, c.beta2,
                             part.decay, c.epsilon, /*amsgrad=*/false, /*maximize=*/false, move.divisor,
                             move.skip);
  }
  at::_fused_adam_(targets, gradients, first, second, {}, steps, lr, c.momentum, c.beta2, part.decay,
                   c.epsilon, /*amsgrad=*/false, /*maximize=*/false, move.divisor, move.skip);
}

void Optimizer::lars(const at::Tensor& gradient_sum, const Move& move) const {
  decay_and_size(gradient_sum.div_(move.divisor), config_.trust);
  const Move sized{.lr = move.lr, .divisor = at::ones_like(move.divisor), .skip = move.skip};
  for (const Part& part : parts_) {
    fused(weights_.flat(), gradient_sum, {.ranges = part.ranges, .rate = part.rate}, sized);
  }
}

void Optimizer::lamb(const at::Tensor& gradient_sum, const Move& move) const {
  // From zero and at a rate of -1, Adam's step is its bare direction. A skipped one leaves zeros.
  fused(direction_.zero_(), gradient_sum, whole_, {.lr = -1, .divisor = move.divisor, .skip = move.skip});
  decay_and_size(direction_, 1);
  for (const Part& part : parts_) {
    if (part.rate != 1) at::_foreach_mul_(slices(direction_, part.ranges), part.rate);
  }
  weights_.flat().addcmul_(direction_, (move.skip - 1) * move.lr);
}

/// Adds the weight decay to `direction`, and scales each matrix's share of it to `trust` times the matrix's
/// norm. Norms and biases keep their plain steps: they begin at 0 or 1, which says nothing of a fit size.
void Optimizer::decay_and_size(const at::Tensor& direction, double trust) const {
  const at::Tensor& weights = weights_.flat();
  for (const Part& part : parts_) {
    if (part.decay == 0) continue;
    at::_foreach_add_(slices(direction, part.ranges), slices(weights, part.ranges), part.decay);
  }
  if (matrices_.ranges.empty()) return;
  const std::vector<at::Tensor> steps = slices(direction, matrices_.ranges);
  const at::Tensor sizes = at::stack(at::_foreach_norm(slices(weights, matrices_.ranges)));
  const at::Tensor lengths = at::stack(at::_foreach_norm(steps));
  at::_foreach_mul_(steps, at::where((sizes > 0) & (lengths > 0), trust * sizes / lengths, 1).unbind());
}

NamedTensors Optimizer::state() const {
  NamedTensors tensors = {{"step", steps_}};
  for (const auto& [moment, flat] : moments_) {
    for (const auto& [name, view] : weights_.views_of(flat)) {
      tensors.emplace_back(fmt::format("{}/{}", moment, name), view);
    }
  }
  return tensors;
}

}  // namespace dtrain
