#include "dtrain/train/replica.hpp"

#include <ATen/ATen.h>

#include "mpi/ranks.hpp"
#include "support.hpp"

namespace dtrain {
namespace {

/// The loss is `always` × Σx, and on a batch of more than one sample, `sometimes` × Σx too. Like BatchNorm,
/// each pass moves a buffer halfway to the batch's mean.
class Toy final : public Task {
 public:
  torch::nn::Module module;
  at::Tensor always = module.register_parameter("always", at::zeros({1}));
  at::Tensor sometimes = module.register_parameter("sometimes", at::zeros({1}));
  at::Tensor mean = module.register_buffer("mean", at::zeros({1}));

  [[nodiscard]] torch::nn::Module& model() override { return module; }

  at::Tensor loss(const Batch& batch, Dropout& /*dropout*/) override {
    const at::Tensor& x = batch.tensors[0];
    mean.copy_((mean + x.mean()) / 2);
    return ((batch.samples > 1 ? always + sometimes : always) * x).sum();
  }

  [[nodiscard]] Batch collate(const Samples& /*samples*/, std::optional<RandomKey> /*epoch*/) const override {
    return {};
  }
  Sums evaluate(const Batch& /*batch*/) override { return {}; }
  [[nodiscard]] Json metrics(const Sums& /*sums*/, int64_t /*samples*/) const override { return {}; }
  [[nodiscard]] Value parse_input(std::string_view /*text*/) const override { return {}; }
  std::vector<std::string> predict(std::span<const Value> /*inputs*/, c10::Device /*device*/) override {
    return {};
  }
};

/// The parameter is run.reproducible.
class Lanes : public testing::TestWithParam<bool> {
 protected:
  /// One step of plain SGD at rate 1, with these samples in each lane.
  static StepResult step(Toy& toy, const std::vector<std::vector<float>>& lanes) {
    const Group& group = test_world().all();
    Config config;
    config.optim = {.name = "sgd", .momentum = 0};
    config.batch.lanes = std::ssize(lanes);
    config.run.device.reproducible = GetParam();
    Progress progress;
    Replica replica(toy, config, at::kCPU, group, progress);
    replica.connect();

    Step work;
    const Range mine = share(std::ssize(lanes), group.rank(), group.size());
    for (int64_t lane = mine.begin; lane < mine.end; ++lane) {
      work.plan.lanes.push_back({.lane = lane});
      work.batches.push_back({.samples = std::ssize(lanes[lane]),
                              .count = std::ssize(lanes[lane]),
                              .tensors = {at::tensor(lanes[lane])}});
    }
    PhaseClock clock;
    replica.run_lanes(work, /*measure_noise=*/true, clock);
    replica.reduce();
    replica.update(1);
    return replica.take_results().at(0);
  }
};

TEST_P(Lanes, AParameterThatOneLaneLeavesUnusedGetsTheOthersGradients) {
  Toy toy;
  EXPECT_TRUE(step(toy, {{8}, {1, 2, 3}, {}}).applied);
  EXPECT_EQ(toy.always.item<float>(), -14.0F / 4);
  EXPECT_EQ(toy.sometimes.item<float>(), -6.0F / 4);
}

TEST_P(Lanes, AParameterThatNoLaneUsesStaysAsItIs) {
  Toy toy;
  EXPECT_TRUE(step(toy, {{1}, {2}, {3}}).applied);
  EXPECT_EQ(toy.always.item<float>(), -2);
  EXPECT_EQ(toy.sometimes.item<float>(), 0);
}

TEST_P(Lanes, EachStartsFromTheSameStatisticsAndTheirChangesAreWeightedBySamples) {
  Toy toy;
  // The last rank runs two lanes. They move the mean to 4 and to 1.
  EXPECT_EQ(step(toy, {{}, {}, {8}, {1, 2, 3}}).samples, 4);
  EXPECT_EQ(toy.mean.item<float>(), (4.0F + (3 * 1)) / 4);
}

TEST_P(Lanes, ANanInOneMakesAllSkipTheStep) {
  Toy toy;
  const StepResult result = step(toy, {{1, 2}, {NAN}, {3}});
  EXPECT_FALSE(result.applied);
  EXPECT_EQ(result.bad_lanes, std::vector<int64_t>{1});
  EXPECT_EQ(toy.always.item<float>(), 0);
  EXPECT_EQ(toy.mean.item<float>(), 0);
}

TEST_P(Lanes, GradientsTooLargeForTheFixedPointStillAddUp) {
  Toy toy;
  EXPECT_TRUE(step(toy, {{0x1p40F}, {0x1p41F}, {0x1p40F}, {0x1p42F}}).applied);
  EXPECT_EQ(toy.always.item<float>(), -0x1p41F);
  EXPECT_EQ(toy.mean.item<float>(), 0x1p40F);
}

INSTANTIATE_TEST_SUITE_P(FloatAndExact, Lanes, testing::Bool());

}  // namespace
}  // namespace dtrain
