#include "toy.hpp"

namespace dtrain {
namespace {

/// The loss is `always` × Σx, and on a batch of more than one sample, `sometimes` × Σx too. Like BatchNorm,
/// each pass moves a buffer halfway to the batch's mean.
class Line final : public Toy {
 public:
  at::Tensor always = module.register_parameter("always", at::zeros({1}));
  at::Tensor sometimes = module.register_parameter("sometimes", at::zeros({1}));
  at::Tensor mean = module.register_buffer("mean", at::zeros({1}));

  Loss loss(const Batch& batch, Dropout& /*dropout*/) override {
    const at::Tensor& x = batch.tensors[0];
    mean.copy_((mean + x.mean()) / 2);
    return {.sum = ((batch.samples > 1 ? always + sometimes : always) * x).sum()};
  }
};

/// The parameter says how gradients are reduced. The tests' numbers are exact even in bf16.
class Lanes : public testing::TestWithParam<std::string> {
 protected:
  static train::ReplicaOptions replica_options() {
    train::ReplicaOptions options;
    options.reproducible = GetParam().ends_with("exact");
    options.step.optim.shard = GetParam().starts_with("sharded");
    if (GetParam().find("sliced") != std::string::npos) options.reduce.slice_mb = 1e-6;
    if (GetParam().ends_with("bf16")) options.reduce.precision = "bf16";
    return options;
  }

  static train::StepResult step(Line& toy, const LaneSamples& lanes) {
    return Stepper(toy, std::ssize(lanes), replica_options()).step(lanes);
  }
};

TEST_P(Lanes, AParameterThatOneLaneLeavesUnusedGetsTheOthersGradients) {
  Line toy;
  EXPECT_TRUE(step(toy, {{8}, {1, 2, 3}, {}}).applied);
  EXPECT_EQ(toy.always.item<float>(), -14.0F / 4);
  EXPECT_EQ(toy.sometimes.item<float>(), -6.0F / 4);
}

TEST_P(Lanes, AParameterThatNoLaneUsesStaysAsItIs) {
  Line toy;
  EXPECT_TRUE(step(toy, {{1}, {2}, {3}}).applied);
  EXPECT_FLOAT_EQ(toy.always.item<float>(), -2);
  EXPECT_EQ(toy.sometimes.item<float>(), 0);
}

TEST_P(Lanes, EachStartsFromTheSameStatisticsAndTheirChangesAreWeightedBySamples) {
  Line toy;
  // With few ranks, the last rank runs both nonempty lanes. They move the mean to 4 and to 1.
  EXPECT_EQ(step(toy, {{}, {}, {8}, {1, 2, 3}}).samples, 4);
  EXPECT_EQ(toy.mean.item<float>(), (4.0F + (3 * 1)) / 4);
}

TEST_P(Lanes, TheNoiseIsMeasuredOnEachLanesOwnGradient) {
  Line toy;
  const train::StepResult result = step(toy, {{1, 1}, {}, {8}, {1, 2, 3}});
  EXPECT_EQ(result.counting_lanes, 3);
  EXPECT_EQ(result.lane_squares, ((4.0 + 4) / 2) + 64 + ((36.0 + 36) / 3));
}

TEST_P(Lanes, CountsAreExactThoughTheGradientsMayNotBe) {
  Line toy;
  EXPECT_EQ(step(toy, {std::vector<float>(1001), std::vector<float>(2)}).count, 1003);
}

TEST_P(Lanes, ANanInOneMakesAllSkipTheStep) {
  Line toy;
  Stepper stepper(toy, 3, replica_options());
  const train::StepResult result = stepper.step({{1, 2}, {NAN}, {3}});
  EXPECT_FALSE(result.applied);
  EXPECT_EQ(result.bad_lanes, std::vector<int64_t>{stepper.lane(1, /*of=*/3)});
  EXPECT_EQ(toy.always.item<float>(), 0);
  EXPECT_EQ(toy.mean.item<float>(), 0);
  EXPECT_TRUE(stepper.step({{1}, {1}, {}}).applied);
  EXPECT_EQ(toy.always.item<float>(), -1);
}

TEST_P(Lanes, GradientsTooLargeForTheFixedPointStillAddUp) {
  Line toy;
  EXPECT_TRUE(step(toy, {{0x1p40F}, {0x1p41F}, {0x1p40F}, {0x1p42F}}).applied);
  EXPECT_EQ(toy.always.item<float>(), -0x1p41F);
  EXPECT_EQ(toy.mean.item<float>(), 0x1p40F);
}

INSTANTIATE_TEST_SUITE_P(EachSum, Lanes,
                         testing::Values("whole", "sliced", "bf16", "sliced_bf16", "exact", "sharded",
                                         "sharded_sliced_bf16", "sharded_exact"),
                         [](const auto& sum) { return sum.param; });

}  // namespace
}  // namespace dtrain
