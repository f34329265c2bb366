#include "dtrain/optim/optimizer.hpp"

#include <ATen/ATen.h>
#include <torch/optim/adam.h>
#include <torch/optim/adamw.h>
#include <torch/optim/sgd.h>

#include "support.hpp"

namespace dtrain::optim {
namespace {

using Tensors = std::vector<at::Tensor>;

Tensors initial_weights() {
  at::manual_seed(2);
  return {at::randn({5, 7}), at::randn({3}),
          at::randn({4, 3, 3, 3}).contiguous(at::MemoryFormat::ChannelsLast)};
}

ops::UpdateArguments summed_over(double count, const at::Tensor& gradient_sum, double lr) {
  return {.gradient_sum = gradient_sum,
          .count = at::full({}, count),
          .lr = at::full({}, lr),
          .must_be_finite = at::ones({})};
}

NamedTensors named(const Tensors& tensors) {
  return {{"a", tensors[0]}, {"b", tensors[1]}, {"c", tensors[2]}};
}

/// Sets a key that belongs to one kind of optimizer.
OptimConfig with_key(OptimConfig config, const std::string& key, const std::string& value) {
  config::Keys keys;
  config.declare(keys);
  keys.apply({{.key = key, .value = value}});
  return config;
}

std::unique_ptr<Optimizer> optimizer_of(const OptimConfig& config, const Arena& arena) {
  return make_optimizer({.config = config, .weights = arena});
}

/// Gives dtrain's optimizer and a reference the same 50 gradients. dtrain gets them as sums over 8 samples.
template <class Reference, class Options>
void expect_same_steps(const OptimConfig& config, const Options& options) {
  const Tensors ours = initial_weights();
  Tensors theirs = initial_weights();
  Reference reference(theirs, options);
  const Arena arena(named(ours), at::kCPU);
  const auto optimizer = optimizer_of(config, arena);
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
    EXPECT_NEAR(optimizer->update(summed_over(8, sums, config.lr)).grad_norm.item<double>(), norm, 1e-5);
  }
  for (size_t i = 0; i < ours.size(); ++i) EXPECT_LT((ours[i] - theirs[i]).abs().max().item<double>(), 2e-6);
}

TEST(Optimizer, AdamWMatchesPyTorchOnIdenticalGradients) {
  for (const double clip : {0, 1}) {
    expect_same_steps<torch::optim::AdamW>(
        with_key({.name = "adamw", .lr = 0.01, .momentum = 0.8, .weight_decay = 0.1, .clip = clip},
                 "optim.beta2", "0.98"),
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
      with_key({.name = "sgd", .lr = 0.01, .weight_decay = 0.1, .clip = 1}, "optim.nesterov", "true"),
      torch::optim::SGDOptions(0.01).momentum(0.9).nesterov(true).weight_decay(0.1));
}

TEST(Optimizer, WeightDecayCanSpareNormsAndBiases) {
  for (const char* name : {"sgd", "adam", "adamw", "lars", "lamb", "muon"}) {
    for (const bool all : {true, false}) {
      const Tensors weights = initial_weights();
      const Arena arena(named(weights), at::kCPU);
      optimizer_of({.name = name, .weight_decay = 0.1, .decay_all = all}, arena)
          ->update(summed_over(1, at::zeros_like(arena.flat()), 0.1));
      for (size_t i = 0; i < weights.size(); ++i) {
        EXPECT_EQ(weights[i].equal(initial_weights()[i]), i == 1 && !all) << name;
      }
    }
  }
}

/// A reference for LARS and LAMB that follows their papers, one tensor at a time and in double precision.
class FromThePapers {
 public:
  FromThePapers(Tensors weights, OptimConfig config) : weights_(std::move(weights)), c_(std::move(config)) {
    for (const at::Tensor& weight : weights_) {
      first_.push_back(at::zeros_like(weight, at::kDouble));
      second_.push_back(at::zeros_like(weight, at::kDouble));
    }
  }

  void step() {
    ++steps_;
    for (size_t i = 0; i < weights_.size(); ++i) {
      const at::Tensor w = weights_[i].to(at::kDouble);
      const at::Tensor g = weights_[i].grad().to(at::kDouble);
      const double decay = c_.decay_all || w.dim() > 1 ? c_.weight_decay : 0;
      const auto sized = [&](const at::Tensor& u, double trust) {
        return w.dim() > 1 ? u * trust * w.norm() / u.norm() : u;
      };
      if (c_.name == "lars") {
        first_[i] = (c_.momentum * first_[i]) + sized(g + (decay * w), 0.1);
        weights_[i].copy_(w - (c_.lr * first_[i]));
        continue;
      }
      first_[i].lerp_(g, 1 - c_.momentum);
      second_[i].lerp_(g * g, 1 - 0.999);
      const at::Tensor r = first_[i] / (1 - std::pow(c_.momentum, steps_)) /
                           ((second_[i] / (1 - std::pow(0.999, steps_))).sqrt() + 1e-8);
      weights_[i].copy_(w - (c_.lr * sized(r + (decay * w), 1)));
    }
  }

 private:
  Tensors weights_;
  OptimConfig c_;
  Tensors first_;
  Tensors second_;
  int steps_ = 0;
};

TEST(Optimizer, LarsAndLambFollowTheirPapers) {
  for (const char* name : {"lars", "lamb"}) {
    for (const bool all : {true, false}) {
      const OptimConfig config{
          .name = name, .lr = 0.01, .weight_decay = 0.1, .decay_all = all, .clip = all ? 1.0 : 0};
      expect_same_steps<FromThePapers>(with_key(config, "optim.trust", "0.1"), config);
    }
  }
}

TEST(Optimizer, LarsAndLambMoveAMatrixOfZeros) {
  for (const char* name : {"lars", "lamb"}) {
    const at::Tensor zeros = at::zeros({4, 4});
    const Arena arena({{"zeros", zeros}}, at::kCPU);
    optimizer_of({.name = name}, arena)->update(summed_over(1, at::ones({16}), 0.5));
    EXPECT_TRUE(zeros.allclose(at::full({4, 4}, -0.5))) << name;
  }
}

TEST(Optimizer, AGradientThatIsNotFiniteChangesNothing) {
  for (const char* name : {"sgd", "adam", "adamw", "lars", "lamb", "muon"}) {
    const Arena arena(named(initial_weights()), at::kCPU);
    const at::Tensor before = arena.flat().clone();
    const auto optimizer = optimizer_of({.name = name, .weight_decay = 0.1}, arena);
    const at::Tensor sums = at::ones_like(before);
    sums[2] = INFINITY;
    EXPECT_FALSE(optimizer->update(summed_over(1, sums, 1)).applied.item<bool>());
    EXPECT_TRUE(arena.flat().equal(before));
    for (const auto& state : optimizer->state_dict()) {
      EXPECT_FALSE(state.whole.any().item<bool>()) << state.path;
    }
  }
}

TEST(Arena, KeepsValuesAndStridesAndAlignsEachTensor) {
  const Tensors before = initial_weights();
  const Tensors tensors = initial_weights();
  const Arena arena(named(tensors), at::kCPU);
  for (size_t i = 0; i < tensors.size(); ++i) {
    EXPECT_TRUE(tensors[i].equal(before[i]));
    EXPECT_EQ(tensors[i].strides(), before[i].strides());
    EXPECT_TRUE(tensors[i].is_alias_of(arena.flat()));
    EXPECT_EQ(reinterpret_cast<uintptr_t>(tensors[i].data_ptr()) % 64, 0U);
  }
}

}  // namespace
}  // namespace dtrain::optim
