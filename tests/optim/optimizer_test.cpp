#include "dtrain/optim/optimizer.hpp"

#include <ATen/ATen.h>
#include <torch/optim/adam.h>
#include <torch/optim/adamw.h>
#include <torch/optim/sgd.h>

#include "support.hpp"

namespace dtrain {
namespace {

using Tensors = std::vector<at::Tensor>;

Tensors first_weights() {
  at::manual_seed(2);
  return {at::randn({5, 7}), at::randn({3}),
          at::randn({4, 3, 3, 3}).contiguous(at::MemoryFormat::ChannelsLast)};
}

NamedTensors named(const Tensors& tensors) {
  return {{"a", tensors[0]}, {"b", tensors[1]}, {"c", tensors[2]}};
}

/// Gives dtrain's optimizer and PyTorch's the same 50 gradients, dtrain's as sums over 8 samples.
template <class Reference, class Options>
void expect_same_steps(const OptimConfig& config, const Options& options) {
  const Tensors ours = first_weights();
  Tensors theirs = first_weights();
  Reference reference(theirs, options);
  const Arena arena(named(ours), at::kCPU);
  Optimizer optimizer(config, arena);
  const at::Tensor sums = at::zeros_like(arena.flat());
  for (int step = 0; step < 50; ++step) {
    double squares = 0;
    for (size_t i = 0; i < theirs.size(); ++i) {
      theirs[i].mutable_grad() = at::randn(theirs[i].sizes()) * (step % 2 == 0 ? 1 : 0.01);
      arena.views_of(sums)[i].second.copy_(theirs[i].grad() * 8);
      squares += theirs[i].grad().square().sum().item<double>();
    }
    const double norm = std::sqrt(squares);
    for (const at::Tensor& weight : theirs) {
      weight.grad().mul_(config.clip > 0 ? std::min(1.0, config.clip / (norm + 1e-6)) : 1);
    }
    reference.step();
    EXPECT_NEAR(optimizer.update(sums, at::full({}, 8.0), at::ones({}), config.lr).grad_norm.item<double>(),
                norm, 1e-5);
  }
  for (size_t i = 0; i < ours.size(); ++i) EXPECT_LT((ours[i] - theirs[i]).abs().max().item<double>(), 2e-6);
}

TEST(Optimizer, AdamWMatchesPyTorchOnIdenticalGradients) {
  for (const double clip : {0, 1}) {
    expect_same_steps<torch::optim::AdamW>(
        {.name = "adamw", .lr = 0.01, .momentum = 0.8, .beta2 = 0.98, .weight_decay = 0.1, .clip = clip},
        torch::optim::AdamWOptions(0.01).betas({0.8, 0.98}).weight_decay(0.1));
  }
}

TEST(Optimizer, AdamMatchesPyTorchOnIdenticalGradients) {
  expect_same_steps<torch::optim::Adam>({.name = "adam", .lr = 0.01, .weight_decay = 0.1},
                                        torch::optim::AdamOptions(0.01).weight_decay(0.1));
}

TEST(Optimizer, SgdMatchesPyTorchOnIdenticalGradients) {
  expect_same_steps<torch::optim::SGD>({.name = "sgd", .lr = 0.01, .momentum = 0},
                                       torch::optim::SGDOptions(0.01));
  expect_same_steps<torch::optim::SGD>(
      {.name = "sgd", .lr = 0.01, .nesterov = true, .weight_decay = 0.1, .clip = 1},
      torch::optim::SGDOptions(0.01).momentum(0.9).nesterov(true).weight_decay(0.1));
}

TEST(Optimizer, AGradientThatIsNotFiniteChangesNothing) {
  for (const char* name : {"sgd", "adam", "adamw"}) {
    const Arena arena(named(first_weights()), at::kCPU);
    const at::Tensor before = arena.flat().clone();
    Optimizer optimizer({.name = name, .weight_decay = 0.1}, arena);
    const at::Tensor sums = at::ones_like(before);
    sums[2] = INFINITY;
    EXPECT_FALSE(optimizer.update(sums, at::ones({}), at::ones({}), 1).applied.item<bool>());
    EXPECT_TRUE(arena.flat().equal(before));
    for (const auto& [key, state] : optimizer.state()) EXPECT_FALSE(state.any().item<bool>()) << key;
  }
}

TEST(Arena, KeepsValuesAndStridesAndAlignsEachTensor) {
  const Tensors before = first_weights();
  const Tensors tensors = first_weights();
  const Arena arena(named(tensors), at::kCPU);
  for (size_t i = 0; i < tensors.size(); ++i) {
    EXPECT_TRUE(tensors[i].equal(before[i]));
    EXPECT_EQ(tensors[i].strides(), before[i].strides());
    EXPECT_TRUE(tensors[i].is_alias_of(arena.flat()));
    EXPECT_EQ(reinterpret_cast<uintptr_t>(tensors[i].data_ptr()) % 64, 0U);
  }
}

}  // namespace
}  // namespace dtrain
