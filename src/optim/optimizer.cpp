#include "dtrain/optim/optimizer.hpp"

#include <ATen/ATen.h>
#include <fmt/format.h>

namespace dtrain {

void OptimConfig::declare(Keys& keys) {
  keys.add("optim.name", name, "the optimizer").one_of({"sgd", "adam", "adamw"}).resume(OnResume::fixed);
  keys.add("optim.lr", lr, "the peak rate at the reference batch").at_least(0);
  keys.add("optim.momentum", momentum, "SGD's momentum, or Adam's beta1").fraction();
  keys.add("optim.nesterov", nesterov, "Nesterov momentum, for SGD");
  keys.add("optim.beta2", beta2, "Adam's beta2").fraction();
  keys.add("optim.epsilon", epsilon, "Adam's epsilon").at_least(1e-30);
  keys.add("optim.weight_decay", weight_decay, "weight decay, on every parameter").at_least(0);
  keys.add("optim.clip", clip, "the largest norm of the mean gradient; 0 is off").at_least(0);
}

Optimizer::Optimizer(OptimConfig config, const Arena& weights)
    : config_(std::move(config)), weights_(weights), steps_(at::zeros({}, weights.flat().options())) {
  const auto keep = [&](const char* name) { moments_.emplace_back(name, at::zeros_like(weights.flat())); };
  if (config_.is_sgd()) {
    keep("momentum_buffer");
  } else {
    keep("exp_avg");
    keep("exp_avg_sq");
  }
}

Optimizer::Outcome Optimizer::update(const at::Tensor& gradient_sum, const at::Tensor& count,
                                     const at::Tensor& must_be_finite, double lr) {
  const at::Tensor norm = at::dot(gradient_sum, gradient_sum).sqrt_().div_(count);
  const at::Tensor applied = at::isfinite(norm + must_be_finite);
  // ATen's fused kernels divide by one scalar and skip on another, both on the device.
  const at::Tensor skip = applied.logical_not().to(at::kFloat);
  const at::Tensor divisor = config_.clip > 0 ? count * ((norm + 1e-6) / config_.clip).clamp_min(1) : count;
  steps_.add_(applied);

  const at::Tensor& weights = weights_.flat();
  const at::Tensor& first = moments_[0].second;
  const OptimConfig& c = config_;
  if (c.is_sgd()) {
    const std::vector<at::Tensor> momentum(c.momentum > 0 ? 1 : 0, first);
    at::_fused_sgd_(weights, gradient_sum, momentum, c.weight_decay, c.momentum, lr, /*dampening=*/0,
                    c.nesterov,
                    /*maximize=*/false, /*is_first_step=*/false, divisor, skip);
  } else if (c.name == "adam") {
    at::_fused_adam_(weights, gradient_sum, first, moments_[1].second, {}, steps_, lr, c.momentum, c.beta2,
                     c.weight_decay, c.epsilon, /*amsgrad=*/false, /*maximize=*/false, divisor, skip);
  } else {
    at::_fused_adamw_(weights, gradient_sum, first, moments_[1].second, {}, steps_, lr, c.momentum, c.beta2,
                      c.weight_decay, c.epsilon, /*amsgrad=*/false, /*maximize=*/false, divisor, skip);
  }
  return {.grad_norm = norm, .applied = applied};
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
