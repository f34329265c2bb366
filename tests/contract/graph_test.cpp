#include "dtrain/device/graph.hpp"

#include "support.hpp"
#include "toy.hpp"

namespace dtrain {
namespace {

class Graphs : public OnAGpu {
 protected:
  void SetUp() override {
    OnAGpu::SetUp();
    if (!IsSkipped()) pool = device::gpu::make_graph_pool();
  }

  device::Graph captured(const std::function<void()>& work) { return {*pool, rig().device.torch, work}; }

  at::Tensor value = at::ones({}, rig().device.torch);
  std::unique_ptr<device::gpu::GraphPool> pool;
};

TEST_F(Graphs, ACaptureRunsNothingAndAReplayKeepsTheHostsNumbers) {
  double factor = 2;
  const device::Graph graph = captured([&] { value.copy_(value * factor); });
  EXPECT_EQ(value.item<float>(), 1);
  factor = 100;
  value.fill_(3);
  graph.replay();
  graph.replay();
  EXPECT_EQ(value.item<float>(), 12);
}

TEST_F(Graphs, WorkOutsideOneRunsBetweenItsPartsInEveryReplay) {
  std::vector<float> seen;
  const auto work = [&] {
    const at::Tensor doubled = value * 2;
    device::outside_graph([&seen, doubled] { seen.push_back(doubled.add_(1).item<float>()); });
    value.copy_(doubled * 10);
  };
  const device::Graph graph = captured(work);
  EXPECT_TRUE(seen.empty());
  graph.replay();
  graph.replay();
  EXPECT_EQ(seen, (std::vector<float>{3, 61}));
  EXPECT_EQ(value.item<float>(), 610);

  const device::NoCollectivesGuard no_collectives;
  graph.replay();
  work();
  EXPECT_EQ(value.item<float>(), 610 * 400);
  EXPECT_EQ(seen.size(), 2U);
}

TEST_F(Graphs, AReadOrAReseedFailsTheCaptureAndLeavesTheDeviceUsable) {
  const std::vector<std::function<void()>> mistakes = {
      [&] { value.item(); }, [] { device::seed_torch(rig().device.torch, RandomKey(5)); }};
  for (const auto& mistake : mistakes) {
    device::seed_torch(rig().device.torch, RandomKey(4));
    pool = device::gpu::make_graph_pool();
    EXPECT_TRUE(refuses<std::exception>(
        [&] {
          captured([&] {
            value.mul_(2);
            mistake();
          });
        },
        "captur"));
    EXPECT_EQ(value.item<float>(), 1);
    EXPECT_LT(at::rand({}, rig().device.torch).item<float>(), 1);
  }
}

/// A task whose loss is (weight + 1) × Σx, where a test can replace x by something that breaks a graph.
class FaultyTask final : public Toy {
 public:
  at::Tensor weight = module.register_parameter("weight", at::zeros({1}));
  std::function<at::Tensor(const Batch&)> input = [](const Batch& batch) { return batch.tensors[0]; };
  int64_t passes = 0;

  Loss loss(const Batch& batch, Dropout& /*dropout*/) override {
    ++passes;
    return {.sum = (input(batch) * (weight + 1)).sum()};
  }
};

/// Takes steps on the samples {n, n} for n from 1 to 6. Returns why graphs were given up, or "".
std::string take_six_steps(FaultyTask& toy) {
  const int64_t ranks = rig().group.size();
  Stepper stepper(toy, ranks);
  stepper.begin_graphs();
  for (int n = 1; n <= 6; ++n) stepper.step(LaneSamples(ranks, std::vector(2, static_cast<float>(n))));
  return stepper.graph_failure();
}

TEST_F(Graphs, AShapeIsCapturedAtItsSecondUseAndCheckedTwice) {
  FaultyTask toy;
  EXPECT_EQ(take_six_steps(toy), "");
  EXPECT_EQ(toy.passes, 4);
  EXPECT_FLOAT_EQ(toy.weight.item<float>(), -21);
}

TEST_F(Graphs, OneThatHasKeptOldWeightsIsGivenUpThoughAStepHasManyLanes) {
  FaultyTask toy;
  const int64_t lanes = 4 * int64_t{rig().group.size()};
  Stepper stepper(toy, lanes);
  stepper.begin_graphs();
  const at::Tensor first = toy.weight.detach().clone();
  // The capture is the second pass. It alone reads a copy of the weight, which is right until the first
  // update.
  toy.input = [&](const Batch& batch) {
    return batch.tensors[0] + (toy.passes == 2 ? first : toy.weight.detach());
  };
  stepper.step(LaneSamples(lanes, {3}));
  EXPECT_EQ(stepper.graph_failure(), "");
  stepper.step(LaneSamples(lanes, {3}));
  EXPECT_NE(stepper.graph_failure(), "");
  EXPECT_FLOAT_EQ(toy.weight.item<float>(), -3);
}

TEST_F(Graphs, OneThatHasFrozenACountIsGivenUpBeforeItIsUsed) {
  FaultyTask toy;
  toy.input = [](const Batch& batch) { return batch.tensors[0] * batch.count; };
  EXPECT_NE(take_six_steps(toy).find("does not equal an eager run"), std::string::npos);
  EXPECT_FLOAT_EQ(toy.weight.item<float>(), -42);
}

TEST_F(Graphs, OneThatHasFrozenItsFirstBatchIsGivenUpAtTheNext) {
  FaultyTask toy;
  // The capture reads a tensor that was computed in the first pass, as a model's cache would be.
  at::Tensor kept;
  toy.input = [&](const Batch& batch) {
    if (toy.passes == 1) kept = batch.tensors[0] * 2;
    return toy.passes == 2 ? kept : batch.tensors[0];
  };
  EXPECT_NE(take_six_steps(toy).find("does not equal an eager run"), std::string::npos);
  EXPECT_FLOAT_EQ(toy.weight.item<float>(), -21);
}

TEST_F(Graphs, OneThatCannotBeCapturedIsGivenUp) {
  FaultyTask toy;
  toy.input = [](const Batch& batch) { return at::full_like(batch.tensors[0], batch.tensors[0][0].item()); };
  EXPECT_NE(take_six_steps(toy).find("failed"), std::string::npos);
  EXPECT_FLOAT_EQ(toy.weight.item<float>(), -21);
}

}  // namespace
}  // namespace dtrain
