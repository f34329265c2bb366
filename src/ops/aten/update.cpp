#include "dtrain/ops/update.hpp"

#include <ATen/ATen.h>

namespace dtrain::ops::aten {
namespace {

using Tensors = std::vector<at::Tensor>;

/// A step on ATen's fused optimizers, which divide the gradient by `divisor`, and do nothing if `skip` is 1.
struct FusedStep {
  const UpdateRule& rule;
  const UpdateState& state;
  at::Tensor gradient;
  at::Tensor lr;
  at::Tensor divisor;
  at::Tensor skip;
  const Share& share = state.share;

  /// Returns this rank's pieces of some ranges, of a flat tensor or of an own one.
  using PiecesOf = std::function<Tensors(std::span<const Range>)>;

  void step(const UpdateGroup& group) const {
    step(share.in_flat(state.weights, group.ranges), group, group.lr_factor == 1 ? lr : lr * group.lr_factor);
  }

  void step(const Tensors& targets, const UpdateGroup& group, const at::Tensor& group_lr) const {
    if (targets.empty()) return;
    const Tensors gradients = share.in_flat(gradient, group.ranges);
    Tensors first = share.in_own(state.first_moment, group.ranges);
    if (!state.second_moment.defined()) {
      if (rule.momentum == 0) first.clear();
      return at::_fused_sgd_(targets, gradients, first, group.weight_decay, rule.momentum, group_lr,
                             /*dampening=*/0, rule.nesterov, /*maximize=*/false, /*is_first_step=*/false,
                             divisor, skip);
    }
    const Tensors second = share.in_own(state.second_moment, group.ranges);
    const Tensors steps(targets.size(), state.steps);
    if (rule.kind == UpdateRule::Kind::adamw) {
      return at::_fused_adamw_(targets, gradients, first, second, {}, steps, group_lr, rule.momentum,
                               rule.beta2, group.weight_decay, rule.epsilon, /*amsgrad=*/false,
                               /*maximize=*/false, divisor, skip);
    }
    at::_fused_adam_(targets, gradients, first, second, {}, steps, group_lr, rule.momentum, rule.beta2,
                     group.weight_decay, rule.epsilon, /*amsgrad=*/false, /*maximize=*/false, divisor, skip);
  }

  void lars() {
    for (const at::Tensor& piece : share.in_flat(gradient)) piece.div_(divisor);
    apply_decay_and_trust([&](std::span<const Range> ranges) { return share.in_flat(gradient, ranges); },
                          rule.trust_coefficient);
    divisor = at::ones_like(divisor);
    for (const UpdateGroup& group : state.groups) {
      step({.ranges = group.ranges, .lr_factor = group.lr_factor});
    }
  }

  void lamb() const {
    // An Adam step from zeros at a learning rate of -1 yields Adam's direction, or zeros if it is skipped.
    const at::Tensor direction = share.own_zeros(state.weights);
    const PiecesOf of_direction = [&](std::span<const Range> ranges) {
      return share.in_own(direction, ranges);
    };
    const UpdateGroup all{.ranges = {{.end = state.weights.numel()}}};
    step(of_direction(all.ranges), all, at::full_like(lr, -1));
    apply_decay_and_trust(of_direction, 1);
    for (const UpdateGroup& group : state.groups) {
      const Tensors pieces = of_direction(group.ranges);
      if (group.lr_factor != 1 && !pieces.empty()) at::_foreach_mul_(pieces, group.lr_factor);
    }
    const at::Tensor rate = (skip - 1) * lr;
    share.for_each_piece(state.weights, direction, [&](const at::Tensor& weights, const at::Tensor& piece) {
      in_whole_blocks(weights, piece, [&](const auto& to, const auto& from) { to.addcmul_(from, rate); });
    });
  }

  /// Adds weight decay to a direction, and rescales each matrix's part of it to `trust` times the matrix's
  /// norm. Biases and norm layers' weights are not rescaled: they start at 0 or 1, so their size is no guide.
  void apply_decay_and_trust(const PiecesOf& of_direction, double trust) const {
    const PiecesOf of_weights = [&](std::span<const Range> ranges) {
      return share.in_flat(state.weights, ranges);
    };
    for (const UpdateGroup& group : state.groups) {
      add_multiples(of_direction(group.ranges), of_weights(group.ranges), group.weight_decay);
    }
    if (state.matrices.empty()) return;
    const at::Tensor sizes = matrix_norms(of_weights);
    const at::Tensor lengths = matrix_norms(of_direction);
    const Tensors ratios = at::where((sizes > 0) & (lengths > 0), trust * sizes / lengths, 1).unbind();
    Tensors steps;
    Tensors factors;
    for (size_t i = 0; i < ratios.size(); ++i) {
      std::ranges::move(of_direction(std::span(&state.matrices[i], 1)), std::back_inserter(steps));
      factors.resize(steps.size(), ratios[i]);
    }
    if (!steps.empty()) at::_foreach_mul_(steps, factors);
  }

  static void add_multiples(const Tensors& targets, const Tensors& sources, double factor) {
    if (factor == 0 || targets.empty()) return;
    if (!targets.front().is_cpu()) return at::_foreach_add_(targets, sources, factor);
    for (size_t i = 0; i < targets.size(); ++i) {
      in_whole_blocks(targets[i], sources[i],
                      [&](const auto& to, const auto& from) { to.add_(from, factor); });
    }
  }

  [[nodiscard]] at::Tensor matrix_norms(const PiecesOf& pieces_of) const {
    if (share.blocks == 0) return at::stack(at::_foreach_norm(pieces_of(state.matrices)));
    const int64_t size = state.weights.numel();
    const at::Tensor norms = share.block_norms(pieces_of(std::array{Range{.end = size}}), size);
    return at::stack(at::_foreach_norm(c10::fmap(state.matrices, [&](Range matrix) {
      return norms.slice(0, matrix.begin / Share::kBlock, matrix.end / Share::kBlock);
    })));
  }
};

}  // namespace

MeanGradient measure_gradient(const UpdateArguments& arguments, double max_grad_norm, const Share& share) {
  const at::Tensor denominator = arguments.count + (arguments.count == 0);
  if (arguments.loss_scale.defined()) denominator.mul_(arguments.loss_scale);
  const at::Tensor norm = share.squares(arguments.gradient_sum).sqrt_().div_(denominator);
  return {.outcome = {.grad_norm = norm, .applied = at::isfinite(norm + arguments.must_be_finite)},
          .divisor =
              max_grad_norm > 0 ? denominator * ((norm + 1e-6) / max_grad_norm).clamp_min(1) : denominator};
}

void update_average(const MovingAverage& average, const at::Tensor& weights, const at::Tensor& applied,
                    const Share& share) {
  average.total_weight.copy_(
      at::where(applied, (average.total_weight * average.decay) + 1, average.total_weight));
  const at::Tensor newest = at::where(applied, average.total_weight.reciprocal(), 0);
  share.for_each_piece(weights, average.values, [&](const at::Tensor& piece, const at::Tensor& mean) {
    in_whole_blocks(mean, piece, [&](const auto& to, const auto& from) { to.lerp_(from, newest); });
  });
}

UpdateOutcome update(const UpdateRule& rule, const UpdateState& state, const UpdateArguments& arguments) {
  const auto [outcome, divisor] = measure_gradient(arguments, rule.max_grad_norm, state.share);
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
    for (const UpdateGroup& group : state.groups) fused.step(group);
  }
  if (state.average.values.defined()) update_average(state.average, state.weights, applied, state.share);
  arguments.gradient_sum.zero_();
  return outcome;
}

}  // namespace dtrain::ops::aten
