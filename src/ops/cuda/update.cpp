
#include "support.hpp"

namespace dtrain::ops::cuda {
namespace {

using cuda_kernels::kGroupFloats;

UpdateSignature update_signature(const UpdateRule& rule, const UpdateState& state) {
  return {.kind = rule.kind,
          .momentum = rule.momentum,
          .nesterov = rule.nesterov,
          .beta2 = rule.beta2,
          .epsilon = rule.epsilon,
          .clips = rule.max_grad_norm > 0,
          .averages = state.average.values.defined(),
          .in_blocks = state.share.blocks > 0};
}

std::optional<cuda_kernels::Rule> kernel_rule(UpdateRule::Kind kind) {
  if (kind == UpdateRule::Kind::sgd) return cuda_kernels::Rule::sgd;
  if (kind == UpdateRule::Kind::adam) return cuda_kernels::Rule::adam;
  if (kind == UpdateRule::Kind::adamw) return cuda_kernels::Rule::adamw;
  return std::nullopt;
}

bool is_flat_like(const at::Tensor& flat, const at::Tensor& weights) {
  return !flat.defined() || (are_floats(flat, weights.numel(), weights) && is_aligned(flat));
}

}  // namespace

at::Tensor unchecked::group_table(const UpdateState& state) {
  const at::Tensor table = at::zeros({state.first_moment.numel() / kGroupFloats, 2}, at::kFloat);
  auto* entries = static_cast<cuda_kernels::Group*>(table.data_ptr());
  for (const UpdateGroup& group : state.groups) {
    for (const Range& flat : group.ranges) {
      const Range range = state.share.partition.local(flat);
      std::fill(entries + (range.begin / kGroupFloats), entries + ceil_div(range.end, kGroupFloats),
                cuda_kernels::Group{.weight_decay = static_cast<float>(group.weight_decay),
                                    .lr_factor = static_cast<float>(group.lr_factor)});
    }
  }
  return table.to(state.weights.device());
}

at::Tensor prepare_update(const UpdateRule& rule, const UpdateState& state) {
  const at::Tensor& weights = state.weights;
  if (weights.is_cpu() || cuda_kernels::linked() == nullptr || !kernel_rule(rule.kind) ||
      weights.numel() == 0 || weights.numel() % kGroupFloats != 0) {
    return {};
  }
  if (!is_flat_like(weights, weights)) return {};
  for (const at::Tensor& own : {state.first_moment, state.second_moment, state.average.values}) {
    if (!is_flat_like(own, state.first_moment)) return {};
  }
  KernelState::get().updates[update_signature(rule, state)] = weights.numel();
  return unchecked::group_table(state);
}

UpdateOutcome unchecked::update(const UpdateRule& rule, const UpdateState& state, const at::Tensor& groups,
                                const UpdateArguments& arguments) {
  const at::Tensor& count = arguments.count;
  const MovingAverage average = state.average.values.defined() ? state.average : MovingAverage();
  UpdateOutcome outcome{.grad_norm = at::empty_like(count), .applied = at::empty_like(count, at::kBool)};
  const at::Tensor scratch = new_floats(cuda_kernels::kSquaresScratch, count);
  const Share& share = state.share;
  const at::Tensor squares = share.blocks > 0 ? share.squares(arguments.gradient_sum) : at::Tensor();
  for (const auto& [flat, local] : share.partition.own({.end = state.weights.numel()})) {
    const auto own = [range = local](const at::Tensor& all) {
      return all.defined() ? part_of(all, range) : all;
    };
    const at::Tensor weights = part_of(state.weights, flat);
    const at::Tensor gradient = part_of(arguments.gradient_sum, flat);
    launch("dtrain::update",
           {.reads = {groups, count, arguments.lr, arguments.must_be_finite, arguments.loss_scale, squares},
            .writes = {weights, gradient, state.first_moment, state.second_moment, state.steps,
                       average.values, average.total_weight, outcome.grad_norm, outcome.applied, scratch}},
           launchers().update,
           {.rule = kernel_rule(rule.kind).value_or(cuda_kernels::Rule::sgd),
            .size = flat.size(),
            .weights = floats(weights),
            .gradient = floats(gradient),
            .first_moment = floats(own(state.first_moment)),
            .second_moment = floats(own(state.second_moment)),
            .groups = static_cast<const cuda_kernels::Group*>(groups.const_data_ptr()) +
                      (local.begin / kGroupFloats),
            .beta1 = rule.momentum,
            .beta2 = rule.beta2,
            .epsilon = static_cast<float>(rule.epsilon),
            .nesterov = rule.nesterov,
            .max_grad_norm = static_cast<float>(rule.max_grad_norm),
            .lr = floats(arguments.lr),
            .denominator = floats(count),
            .loss_scale = floats(arguments.loss_scale),
            .must_be_finite = floats(arguments.must_be_finite),
            .steps = floats(state.steps),
            .norm = floats(outcome.grad_norm),
            .applied = outcome.applied.data_ptr<bool>(),
            .total_weight = floats(average.total_weight),
            .average_decay = static_cast<float>(average.decay),
            .average = floats(own(average.values)),
            .squares = floats(squares),
            .continues = local.begin > 0,
            .scratch = floats(scratch)});
  }
  if (share.partition.is_split()) arguments.gradient_sum.zero_();
  return outcome;
}

std::optional<UpdateOutcome> update(const UpdateRule& rule, const UpdateState& state,
                                    const at::Tensor& groups, const UpdateArguments& arguments) {
  const at::Tensor& weights = state.weights;
  if (!groups.defined() || !KernelState::get().has_checked(update_signature(rule, state)) ||
      !is_flat_like(arguments.gradient_sum, weights)) {
    return std::nullopt;
  }
  for (const at::Tensor& number :
       {arguments.count, arguments.lr, arguments.must_be_finite, arguments.loss_scale}) {
    if (number.defined() && !are_floats(number, 1, weights)) return std::nullopt;
  }
  return unchecked::update(rule, state, groups, arguments);
}

}  // namespace dtrain::ops::cuda
