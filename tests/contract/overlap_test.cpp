#include <fmt/ranges.h>

#include "support.hpp"
#include "toy.hpp"

namespace dtrain {
namespace {

using Story = std::vector<std::string>;

/// Passes every call on, and notes which part of the payload each sum is.
class Witness final : public Communicator {
 public:
  explicit Witness(Story& story) : Communicator(rig().device.torch, rig().group), story_(story) {}

  void start(const at::Tensor& values) override {
    story_.push_back(fmt::format("sum {}+{}", values.storage_offset(), values.numel()));
    rig().communicator.start(values);
  }
  void advance() override { rig().communicator.advance(); }
  void join() override { rig().communicator.join(); }
  void close() override {}
  [[nodiscard]] Transport transport() const override { return {}; }

 private:
  Story& story_;
};

/// Four layers in a row that each multiply by a weight of 1. A batch of n samples skips layer n, if there is
/// one.
class Chain final : public Toy {
 public:
  static constexpr int kLayers = 4;
  Story story;
  std::vector<at::Tensor> weights;
  /// Backward throws on reaching this layer.
  int breaks_at = -1;

  Chain() {
    for (int i = 0; i < kLayers; ++i) {
      weights.push_back(module.register_parameter(std::to_string(i), at::ones({1})));
    }
  }

  Loss loss(const Batch& batch, Dropout& /*dropout*/) override {
    at::Tensor x = batch.tensors[0];
    for (int i = 0; i < kLayers; ++i) {
      if (i == batch.samples) continue;
      x = x * weights[i];
      x.register_hook([this, i](const at::Tensor&) {
        story.push_back(fmt::format("layer {}", i));
        if (i == breaks_at) throw Error("layer {} broke.", i);
      });
    }
    return {.sum = x.sum()};
  }
};

class Overlap : public testing::Test {
 protected:
  static ReplicaOptions in_slices() {
    ReplicaOptions options;
    options.reduce.slice_mb = 1e-6;
    return options;
  }

  /// The sums of a step: each weight's 16 floats, from the last weight's. The first's has the lanes' slots
  /// too.
  static Story sums_with(int64_t lanes) {
    const int64_t head = Arena::aligned(4 * lanes);
    return {fmt::format("sum {}+16", head + 48), fmt::format("sum {}+16", head + 32),
            fmt::format("sum {}+16", head + 16), fmt::format("sum 0+{}", head + 16)};
  }

  [[nodiscard]] Story sums_started() const {
    Story sums = chain.story;
    std::erase_if(sums, [](const std::string& line) { return !line.starts_with("sum"); });
    return sums;
  }

  const int64_t ranks = rig().group.size();
  const std::vector<float> whole = std::vector<float>(Chain::kLayers, 1);
  Chain chain;
  Witness witness{chain.story};
};

TEST_F(Overlap, EachSliceSetsOffBeforeBackwardReachesTheLayerBelowIt) {
  Stepper(chain, ranks, in_slices(), witness).step(LaneSamples(ranks, whole));
  const Story sums = sums_with(ranks);
  EXPECT_EQ(chain.story,
            (Story{"layer 3", sums[0], "layer 2", sums[1], "layer 1", sums[2], "layer 0", sums[3]}));
  for (const at::Tensor& weight : chain.weights) EXPECT_NEAR(weight.item<float>(), 0, 1e-6);
}

TEST_F(Overlap, NothingSetsOffBeforeARanksLastLane) {
  Stepper(chain, 2 * ranks, in_slices(), witness).step(LaneSamples(2 * ranks, whole));
  chain.story.resize(6);
  EXPECT_EQ(chain.story,
            (Story{"layer 3", "layer 2", "layer 1", "layer 0", "layer 3", sums_with(2 * ranks)[0]}));
}

TEST_F(Overlap, AllRanksStartTheSameSumsThoughTheirLanesUseOtherParameters) {
  Stepper stepper(chain, ranks, in_slices(), witness);
  // In turn, each rank has no samples, skips layer 1, 2 or 3, and uses them all.
  for (int64_t turn = 0; turn <= Chain::kLayers; ++turn) {
    LaneSamples lanes;
    std::array<double, Chain::kLayers> uses{};
    for (int64_t rank = 0; rank < ranks; ++rank) {
      const int64_t samples = (rank + turn) % (Chain::kLayers + 1);
      lanes.emplace_back(samples, 1);
      for (int i = 0; i < Chain::kLayers; ++i) uses.at(i) += i == samples ? 0 : static_cast<double>(samples);
    }
    chain.story.clear();
    for (const at::Tensor& weight : chain.weights) weight.detach().fill_(1);
    const double count = stepper.step(lanes).count;
    EXPECT_EQ(sums_started(), sums_with(ranks)) << "in turn " << turn;
    for (int i = 0; i < Chain::kLayers; ++i) {
      EXPECT_NEAR(chain.weights[i].item<float>(), 1 - (uses.at(i) / count), 1e-6);
    }
  }
}

TEST_F(Overlap, AReplayStartsTheSumsThatAnEagerPassDoes) {
  if (!rig().device.is_gpu()) GTEST_SKIP() << "it needs a device";
  Stepper stepper(chain, 2 * ranks, in_slices(), witness);
  stepper.begin_graphs();
  for (int turn = 0; turn < 3; ++turn) {
    chain.story.clear();
    for (const at::Tensor& weight : chain.weights) weight.detach().fill_(1);
    stepper.step(LaneSamples(2 * ranks, whole));
    EXPECT_EQ(sums_started(), sums_with(2 * ranks)) << "in turn " << turn;
    for (const at::Tensor& weight : chain.weights) EXPECT_NEAR(weight.item<float>(), 0, 1e-6);
  }
  // No layer's hook has run, so autograd has not.
  EXPECT_EQ(chain.story, sums_with(2 * ranks));
}

TEST_F(Overlap, ARankThatFailsHalfwayThroughBackwardLeavesNoOtherWaiting) {
  Stepper stepper(chain, ranks, in_slices(), witness);
  if (rig().group.rank() == 1) chain.breaks_at = 2;
  EXPECT_TRUE(
      refuses<SharedError>([&] { stepper.step(LaneSamples(ranks, whole)); }, "on rank 1: layer 2 broke"));
  chain.breaks_at = -1;
  EXPECT_TRUE(stepper.step(LaneSamples(ranks, whole)).applied);
  EXPECT_NEAR(chain.weights[3].item<float>(), 0, 1e-6);
}

}  // namespace
}  // namespace dtrain
