#include <fmt/ranges.h>

#include "support.hpp"
#include "toy.hpp"

namespace dtrain {
namespace {

using Events = std::vector<std::string>;

/// Forwards every call, and records which part of the reduce buffer each collective covers.
class RecordingCommunicator final : public comm::Communicator {
 public:
  explicit RecordingCommunicator(Events& events)
      : comm::Communicator(rig().device.torch, rig().group), events_(events) {}

  void start_all_reduce(const at::Tensor& values) override {
    events_.push_back(fmt::format("sum {}+{}", values.storage_offset(), values.numel()));
    rig().communicator.start_all_reduce(values);
  }
  void start_reduce_scatter(const at::Tensor& values) override {
    events_.push_back(fmt::format("reduce-scatter {}+{}", values.storage_offset(), values.numel()));
    rig().communicator.start_reduce_scatter(values);
  }
  void start_all_gather(const at::Tensor& values) override {
    events_.push_back(fmt::format("all-gather {}+{}", values.storage_offset(), values.numel()));
    rig().communicator.start_all_gather(values);
  }
  void poll() override { rig().communicator.poll(); }
  void wait() override { rig().communicator.wait(); }
  void wait_for_first(int64_t count) override {
    events_.push_back(fmt::format("wait for {}", count));
    rig().communicator.wait_for_first(count);
  }
  void close() override {}
  [[nodiscard]] comm::Transport transport() const override { return {}; }

 private:
  Events& events_;
};

/// Four layers in a row that each multiply by a weight of 1. A batch of n samples skips layer n, if there is
/// one.
class Chain final : public Toy {
 public:
  static constexpr int kLayers = 4;
  Events events;
  std::vector<at::Tensor> weights;
  /// Backward throws on reaching this layer.
  int breaks_at = -1;
  bool notes_forward = false;

  explicit Chain(int64_t width = 1) {
    for (int i = 0; i < kLayers; ++i) {
      weights.push_back(module.register_parameter(std::to_string(i), at::ones({width})));
    }
  }

  Loss loss(const Batch& batch, Dropout& /*dropout*/) override {
    at::Tensor x = batch.tensors[0].unsqueeze(1);
    for (int i = 0; i < kLayers; ++i) {
      if (i == batch.samples) continue;
      x = x * weights[i];
      if (notes_forward) events.push_back(fmt::format("forward {}", i));
      x.register_hook([this, i](const at::Tensor&) {
        events.push_back(fmt::format("layer {}", i));
        if (i == breaks_at) throw Error("layer {} broke.", i);
      });
    }
    return {.sum = x.sum()};
  }
};

class Overlap : public testing::Test {
 protected:
  static train::ReplicaOptions in_slices() {
    train::ReplicaOptions options;
    options.reduce.slice_mb = 1e-6;
    return options;
  }

  /// A step's all-reduces: 16 floats for each weight, last weight first. The final one has the slots too.
  static Events expected_all_reduces(int64_t lanes) {
    const int64_t head = optim::Arena::aligned(4 * lanes);
    return {fmt::format("sum {}+16", head + 48), fmt::format("sum {}+16", head + 32),
            fmt::format("sum {}+16", head + 16), fmt::format("sum 0+{}", head + 16)};
  }

  [[nodiscard]] Events all_reduces_started() const {
    Events all_reduces = chain.events;
    std::erase_if(all_reduces, [](const std::string& line) { return !line.starts_with("sum"); });
    return all_reduces;
  }

  const int64_t ranks = rig().group.size();
  const std::vector<float> whole = std::vector<float>(Chain::kLayers, 1);
  Chain chain;
  RecordingCommunicator recorder{chain.events};
};

TEST_F(Overlap, EachSliceSetsOffBeforeBackwardReachesTheLayerBelowIt) {
  Stepper(chain, ranks, in_slices(), recorder).step(LaneSamples(ranks, whole));
  const Events all_reduces = expected_all_reduces(ranks);
  EXPECT_EQ(chain.events, (Events{"layer 3", all_reduces[0], "layer 2", all_reduces[1], "layer 1",
                                  all_reduces[2], "layer 0", all_reduces[3]}));
  for (const at::Tensor& weight : chain.weights) EXPECT_NEAR(weight.item<float>(), 0, 1e-6);
}

TEST_F(Overlap, NothingSetsOffBeforeARanksLastLane) {
  Stepper(chain, 2 * ranks, in_slices(), recorder).step(LaneSamples(2 * ranks, whole));
  chain.events.resize(6);
  EXPECT_EQ(chain.events, (Events{"layer 3", "layer 2", "layer 1", "layer 0", "layer 3",
                                  expected_all_reduces(2 * ranks)[0]}));
}

TEST_F(Overlap, AllRanksStartTheSameSumsThoughTheirLanesUseOtherParameters) {
  Stepper stepper(chain, ranks, in_slices(), recorder);
  // Over the rounds, each rank once has no samples, skips each of layers 1 to 3, and uses all layers.
  for (int64_t round = 0; round <= Chain::kLayers; ++round) {
    LaneSamples lanes;
    std::array<double, Chain::kLayers> uses{};
    for (int64_t rank = 0; rank < ranks; ++rank) {
      const int64_t samples = (rank + round) % (Chain::kLayers + 1);
      lanes.emplace_back(samples, 1);
      for (int i = 0; i < Chain::kLayers; ++i) uses.at(i) += i == samples ? 0 : static_cast<double>(samples);
    }
    chain.events.clear();
    for (const at::Tensor& weight : chain.weights) weight.detach().fill_(1);
    const double count = stepper.step(lanes).count;
    EXPECT_EQ(all_reduces_started(), expected_all_reduces(ranks)) << "in round " << round;
    for (int i = 0; i < Chain::kLayers; ++i) {
      EXPECT_NEAR(chain.weights[i].item<float>(), 1 - (uses.at(i) / count), 1e-6);
    }
  }
}

TEST_F(Overlap, AReplayStartsTheSumsThatAnEagerPassDoes) {
  if (!rig().device.is_gpu()) GTEST_SKIP() << "it needs a device";
  Stepper stepper(chain, 2 * ranks, in_slices(), recorder);
  stepper.begin_graphs();
  for (int round = 0; round < 3; ++round) {
    chain.events.clear();
    for (const at::Tensor& weight : chain.weights) weight.detach().fill_(1);
    stepper.step(LaneSamples(2 * ranks, whole));
    EXPECT_EQ(all_reduces_started(), expected_all_reduces(2 * ranks)) << "in round " << round;
    for (const at::Tensor& weight : chain.weights) EXPECT_NEAR(weight.item<float>(), 0, 1e-6);
  }
  // No layer's hook has run, which shows that the step was replayed without autograd.
  EXPECT_EQ(chain.events, expected_all_reduces(2 * ranks));
}

TEST_F(Overlap, ShardedSlicesSetOffDuringBackwardAndEachIsAwaitedOnlyWhereForwardNeedsIt) {
  // Each weight is one slice.
  const int64_t width = ranks * ops::Share::kGrain;
  Chain wide(width);
  wide.notes_forward = true;
  RecordingCommunicator of_wide(wide.events);
  train::ReplicaOptions options = in_slices();
  options.step.optim.shard = true;
  Stepper stepper(wide, ranks, options, of_wide);
  const LaneSamples lanes(ranks, std::vector<float>(Chain::kLayers, 0.5));
  stepper.queue(lanes);
  wide.events.clear();
  stepper.step(lanes);

  const int64_t head = optim::Arena::aligned(4 * ranks);
  Events expected;
  for (int i = 0; i < Chain::kLayers; ++i) {
    expected.insert(expected.end(), {fmt::format("wait for {}", i + 1), fmt::format("forward {}", i)});
  }
  for (int i = Chain::kLayers - 1; i >= 0; --i) {
    expected.insert(expected.end(), {fmt::format("layer {}", i),
                                     fmt::format("reduce-scatter {}+{}", head + (i * width), width)});
  }
  expected.insert(expected.end(),
                  {fmt::format("sum 0+{}", head), fmt::format("sum 0+{}", 4 * width / ops::Share::kBlock)});
  for (int i = 0; i < Chain::kLayers; ++i) {
    expected.push_back(fmt::format("all-gather {}+{}", i * width, width));
  }
  EXPECT_EQ(wide.events, expected);
  // The first step takes each weight to 1/2, and the second takes off 1/2 × (1/2)³.
  for (const at::Tensor& weight : wide.weights) {
    EXPECT_TRUE(weight.detach().cpu().allclose(at::full({width}, 0.4375)));
  }
}

TEST_F(Overlap, ARankThatFailsHalfwayThroughBackwardLeavesNoOtherWaiting) {
  Stepper stepper(chain, ranks, in_slices(), recorder);
  if (rig().group.rank() == 1) chain.breaks_at = 2;
  EXPECT_TRUE(refuses<mpi::SharedError>([&] { stepper.step(LaneSamples(ranks, whole)); },
                                        "on rank 1: layer 2 broke"));
  chain.breaks_at = -1;
  EXPECT_TRUE(stepper.step(LaneSamples(ranks, whole)).applied);
  EXPECT_NEAR(chain.weights[3].item<float>(), 0, 1e-6);
}

}  // namespace
}  // namespace dtrain
