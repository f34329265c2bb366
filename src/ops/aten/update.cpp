#include "dtrain/ops/update.hpp"

#include <ATen/ATen.h>

#include "dtrain/ops/reductions.hpp"

namespace dtrain::ops::aten {
namespace {

std::vector<at::Tensor> slices(const at::Tensor& flat, const std::vector<Range>& ranges) {
  std::vector<at::Tensor> views;
  views.reserve(ranges.size());
  for (const Range& range : ranges) views.push_back(flat.slice(0, range.begin, range.end));
  return views;
}

/// A step on ATen's fused optimizers, which divide the gradient by `divisor`, and do nothing if `skip` is 1.
struct FusedStep {
  const UpdateRule& rule;
  const UpdateState& state;
  at::Tensor gradient;
  at::Tensor lr;
  at::Tensor divisor;
  at::Tensor skip;

  void step(const at::Tensor& target, const UpdateGroup& group) const {
    step(target, group, group.lr_factor == 1 ? lr : lr * group.lr_factor);
  }

  void step(const at::Tensor& target, const UpdateGroup& group, const at::Tensor& group_lr) const {
    const std::vector<at::Tensor> targets = slices(target, group.ranges);
    const std::vector<at::Tensor> gradients = slices(gradient, group.ranges);
    std::vector<at::Tensor> first = slices(state.first_moment, group.ranges);
    if (!state.second_moment.defined()) {
      if (rule.momentum == 0) first.clear();
      return at::_fused_sgd_(targets, gradients, first, group.weight_decay, rule.momentum, group_lr,
                             /*dampening=*/0, rule.nesterov, /*maximize=*/false, /*is_first_step=*/false,
                             divisor, skip);
    }
    const std::vector<at::Tensor> second = slices(state.second_moment, group.ranges);
    const std::vector<at::Tensor> steps(targets.size(), state.steps);
    if (rule.kind == UpdateRule::Kind::adamw) {
      return at::_fused_adamw_(targets, gradients, first, second, {}, steps, group_lr, rule.momentum,
                               rule.beta2, group.weight_decay, rule.epsilon, /*amsgrad=*/false,
                               /*maximize=*/false, divisor, skip);
    }
    at::_fused_adam_(targets, gradients, first, second, {}, steps, group_lr, rule.momentum, rule.beta2,
                     group.weight_decay, rule.epsilon, /*amsgrad=*/false, /*maximize=*/false, divisor, skip);
  }

  void lars() {
    apply_decay_and_trust(gradient.div_(divisor), rule.trust_coefficient);
    divisor = at::ones_like(divisor);
    for (const UpdateGroup& group : state.groups) {
      step(state.weights, {.ranges = group.ranges, .lr_factor = group.lr_factor});
    }
  }

  void lamb() const {
    // An Adam step from zeros at a learning rate of -1 yields Adam's direction, or zeros if it is skipped.
    const at::Tensor direction = at::zeros_like(state.weights);
    step(direction, {.ranges = {{.begin = 0, .end = direction.numel()}}}, at::full_like(lr, -1));
    apply_decay_and_trust(direction, 1);
    for (const UpdateGroup& group : state.groups) {
      if (group.lr_factor != 1) at::_foreach_mul_(slices(direction, group.ranges), group.lr_factor);
    }
    state.weights.addcmul_(direction, (skip - 1) * lr);
  }

  /// Adds weight decay to `direction`, and rescales each matrix's part of it to `trust` times the matrix's
  /// norm. Biases and norm layers' weights are not rescaled: they start at 0 or 1, so their size is no guide.
  void apply_decay_and_trust(const at::Tensor& direction, double trust) const {
    for (const UpdateGroup& group : state.groups) {
      if (group.weight_decay == 0) continue;
      at::_foreach_add_(slices(direction, group.ranges), slices(state.weights, group.ranges),
                        group.weight_decay);
    }
    if (state.matrices.empty()) return;
    const std::vector<at::Tensor> steps = slices(direction, state.matrices);
    const at::Tensor sizes = at::stack(at::_foreach_norm(slices(state.weights, state.matrices)));
    const at::Tensor lengths = at::stack(at::_foreach_norm(steps));
    at::_foreach_mul_(steps, at::where((sizes > 0) & (lengths > 0), trust * sizes / lengths, 1).unbind());
  }
};

}  // namespace

MeanGradient measure_gradient(const UpdateArguments& arguments, double max_grad_norm) {
  const at::Tensor denominator = arguments.count + (arguments.count == 0);
  if (arguments.loss_scale.defined()) denominator.mul_(arguments.loss_scale);
  const at::Tensor norm = at::zeros_like(denominator);
  aten::add_squares(arguments.gradient_sum, norm);
  norm.sqrt_().div_(denominator);
  return {.outcome = {.grad_norm = norm, .applied = at::isfinite(norm + arguments.must_be_finite)},
          .divisor =
              max_grad_norm > 0 ? denominator * ((norm + 1e-6) / max_grad_norm).clamp_min(1) : denominator};
}

void update_average(const MovingAverage& average, const at::Tensor& weights, const at::Tensor& applied) {
  average.total_weight.copy_(
      at::where(applied, (average.total_weight * average.decay) + 1, average.total_weight));
  average.values.lerp_(weights, at::where(applied, average.total_weight.reciprocal(), 0));
}

UpdateOutcome update(const UpdateRule& rule, const UpdateState& state, const UpdateArguments& arguments) {
  const auto [outcome, divisor] = measure_gradient(arguments, rule.max_grad_norm);
  const at::Tensor& applied = outcome.applied;
  FusedStep fused{.rule = rule,
                  .state = state,
                  .gradient = arguments.gradient_sum,
                  .lr = arguments.lr,
                  .divisor = divisor,
                  .skip = applied.logical_not().to(at::kFloat)};
  state.steps.add_(applied);
  if (rule.kind == UpdateRule::Kind::lars) {
    fused.lars();
  } else if (rule.kind == UpdateRule::Kind::lamb) {
    fused.lamb();
  } else {
    for (const UpdateGroup& group : state.groups) fused.step(state.weights, group);
  }
  if (state.average.values.defined()) update_average(state.average, state.weights, applied);
  arguments.gradient_sum.zero_();
  return outcome;
}

}  // namespace dtrain::ops::aten
