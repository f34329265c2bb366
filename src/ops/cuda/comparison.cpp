#include "comparison.hpp"

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>
#include <torch/csrc/autograd/autograd.h>

#include "dtrain/core/arithmetic.hpp"
#include "dtrain/core/error.hpp"
#include "dtrain/ops/gradients.hpp"

namespace dtrain::ops::cuda {

/// Inputs are cut from a repeating pool of random numbers. Its size is prime, so that no two rows are alike.
constexpr int64_t kPoolSize = 65537;

Comparison::Comparison(c10::Device device)
    : pool_(at::randn({kPoolSize}, at::detail::createCPUGenerator(1), at::kFloat)
                .mul_(32)
                .round_()
                .div_(32)
                .to(device)) {}

at::Tensor Comparison::normal(at::IntArrayRef shape) {
  const int64_t size = c10::multiply_integers(shape);
  offset_ = (offset_ + 25033) % kPoolSize;
  const at::Tensor repeated = pool_.expand({ceil_div(offset_ + size, kPoolSize), kPoolSize}).flatten();
  return repeated.narrow(0, offset_, size).view(shape).clone();
}

void Comparison::expect_close(const std::string& what, const at::Tensor& got, const at::Tensor& wanted,
                              double tolerance) {
  if (!got.defined() || got.sizes() != wanted.sizes()) {
    throw Error("{} is missing, or has the wrong shape", what);
  }
  const at::NoGradGuard no_grad;
  // Inputs are near 1, so a much smaller result comes from cancellation, and keeps their rounding error.
  const at::Tensor sizes = wanted.abs().add_(1e-3);
  const at::Tensor errors = got.to(at::kFloat).sub(wanted).abs_();
  names_.push_back(what);
  errors_.push_back(at::maximum(errors.max() / sizes.max(), 2 * errors.norm() / sizes.norm()) / tolerance);
}

void Comparison::expect_equal(const std::string& what, const at::Tensor& got, const at::Tensor& wanted) {
  names_.push_back(what);
  errors_.push_back(got.ne(wanted).any().to(at::kFloat) * 2);
}

void Comparison::expect_same(const Differentiable& operation) {
  Tensors ours;
  Tensors reference;
  for (const Input& input : operation.inputs) {
    if (!input.values.defined()) {
      ours.emplace_back();
      reference.emplace_back();
      continue;
    }
    ours.push_back(input.values.to(input.type).detach().requires_grad_());
    reference.push_back(ours.back().to(at::kFloat).detach().requires_grad_());
    // Start from a nonzero `grad`, to check that the kernel adds to it rather than overwriting it.
    if (input.type != at::kFloat) continue;
    ours.back().mutable_grad() = at::full_like(input.values, 0x1p-6);
    reference.back().mutable_grad() = at::full_like(input.values, 0x1p-6);
  }
  const Tensors got = operation.kernel(ours);
  const Tensors wanted = operation.aten(reference);
  Tensors grad_outputs;
  for (size_t i = 0; i < got.size(); ++i) {
    expect_close(operation.outputs.at(i), got[i], wanted.at(i), operation.tolerance);
    grad_outputs.push_back(got[i].dim() == 0 ? at::full_like(got[i], 1.5) : normal(got[i].sizes()));
    if (operation.gradient_mask.defined()) grad_outputs.back().mul_(operation.gradient_mask);
  }
  torch::autograd::backward(wanted, grad_outputs);
  {
    const InPlaceGradients in_place;
    torch::autograd::backward(got, grad_outputs);
  }
  for (size_t i = 0; i < ours.size(); ++i) {
    if (!ours[i].defined()) continue;
    expect_close(fmt::format("the gradient of {}", operation.inputs[i].name), ours[i].grad(),
                 reference[i].grad(), operation.tolerance);
  }
}

std::optional<std::string> Comparison::take_difference() {
  const std::vector<std::string> names = std::exchange(names_, {});
  const at::Tensor errors = at::stack(std::exchange(errors_, {})).cpu();
  for (size_t i = 0; i < names.size(); ++i) {
    const float error = errors.const_data_ptr<float>()[i];
    if (!(error <= 1)) return fmt::format("{} differs from ATen's", names[i]);
  }
  return std::nullopt;
}

}  // namespace dtrain::ops::cuda
