#include "dtrain/checkpoint/loading.hpp"
#include "dtrain/checkpoint/snapshot.hpp"
#include "support.hpp"
#include "toy.hpp"

namespace dtrain {
namespace {

/// Weights of awkward sizes and layouts, which the ranks' shares cut through. No two have the same gradient.
class Assorted final : public Toy {
 public:
  Assorted() {
    const auto filled = [](at::IntArrayRef shape) {
      return at::arange(c10::multiply_integers(shape), at::kFloat).mul_(0.37).sin_().view(shape);
    };
    module.register_parameter("matrix", filled({77, 301}));
    module.register_parameter("bias", filled({5}));
    module.register_parameter("filter", filled({40, 30, 3, 3}).contiguous(at::MemoryFormat::ChannelsLast));
    module.register_parameter("scalar", filled({}));
    module.register_parameter("turned", filled({90, 110}).t());
    module.register_parameter("vector", filled({9001}));
    module.register_buffer("table", filled({600'000}).to(at::kDouble));
    module.register_buffer("mask", filled({3, 1}).gt(0).expand({3, 4}));
  }

  Loss loss(const Batch& batch, Dropout& /*dropout*/) override {
    at::Tensor sum = batch.tensors[0].sum() * 0;
    for (const at::Tensor& weight : module.parameters()) {
      sum = sum + (weight * batch.tensors[0].sum()).sin().sum();
    }
    return {.sum = sum};
  }
};

/// A replica of `Assorted` that has taken three clipped steps, with a moving average.
struct Trained {
  Trained(const std::string& optimizer, bool is_sharded, bool is_exact) {
    train::ReplicaOptions options{.reproducible = is_exact};
    options.reduce.slice_mb = 0.03;
    options.step.lanes = rig().group.size();
    options.step.ema_decay = 0.5;
    options.step.optim = {
        .name = optimizer, .weight_decay = 0.1, .decay_all = false, .clip = 20, .shard = is_sharded};
    replica =
        std::make_unique<train::Replica>(toy, options, rig().device, rig().communicator, rig().group, bits);
    if (rig().device.is_gpu()) replica->executor().begin_graphs({});
    for (const float x : {1.0F, -0.5F, 2.0F}) {
      telemetry::PhaseClock clock;
      replica->run_lanes(step_of({{x}, {0.25, x}}, options.step.lanes), /*measure_noise=*/false, clock);
      replica->reduce();
      replica->update(0.01);
    }
    norm = replica->take_results().back().grad_norm;
  }

  /// Returns copies of the weights, and then of their moving average.
  [[nodiscard]] std::vector<at::Tensor> weights() {
    std::vector<at::Tensor> copies;
    for (const bool averaged : {false, true}) {
      replica->with_weights(averaged, [&] {
        for (const at::Tensor& weight : toy.module.parameters()) copies.push_back(weight.detach().clone());
      });
    }
    rig().communicator.synchronize();
    return c10::fmap(copies, [](const at::Tensor& copy) { return copy.cpu(); });
  }

  Assorted toy;
  int64_t bits = run::Progress().fixed_point_bits;
  std::unique_ptr<train::Replica> replica;
  double norm = 0;
};

class Sharding : public testing::TestWithParam<std::string> {};

TEST_P(Sharding, GivesTheBitsOfAnUnshardedRunInFixedPoint) {
  Trained whole(GetParam(), /*is_sharded=*/false, /*is_exact=*/true);
  Trained sharded(GetParam(), /*is_sharded=*/true, /*is_exact=*/true);
  EXPECT_EQ(sharded.replica->executor().graph_failure().value_or(""), "");
  EXPECT_GT(whole.norm, 20);
  EXPECT_EQ(sharded.norm, whole.norm);
  const std::vector<at::Tensor> expected = whole.weights();
  EXPECT_FALSE(expected[0].equal(Assorted().module.parameters()[0]));
  for (size_t i = 0; const at::Tensor& weight : sharded.weights()) {
    EXPECT_TRUE(weight.equal(expected[i++])) << i;
  }
}

TEST_P(Sharding, GivesAnUnshardedRunsResultInSlices) {
  Trained whole(GetParam(), /*is_sharded=*/false, /*is_exact=*/false);
  Trained sharded(GetParam(), /*is_sharded=*/true, /*is_exact=*/false);
  EXPECT_GT(sharded.replica->model().slices().count(), 2);
  EXPECT_NEAR(sharded.norm, whole.norm, 1e-3 * whole.norm);
  const std::vector<at::Tensor> expected = whole.weights();
  for (size_t i = 0; const at::Tensor& weight : sharded.weights()) {
    EXPECT_LT((weight - expected[i++]).abs().mean().item<float>(), 2e-5) << i;
  }
}

INSTANTIATE_TEST_SUITE_P(EachOptimizer, Sharding,
                         testing::ValuesIn(c10::fmap(optim::optimizer_kinds(),
                                                     [](const auto& kind) { return kind.name; })),
                         [](const auto& optimizer) { return optimizer.param; });

/// Saves a replica in pages of the given size, and returns the file's tensors.
NamedTensors saved(const train::Replica& replica, const fs::path& path, int64_t page) {
  const mpi::Group& group = rig().group;
  checkpoint::Snapshot snapshot(replica.state_dict(), group.rank(), group.size());
  snapshot.take(snapshot.live());
  snapshot.write(path, {.data = Json::object(), .progress = Json::object()}, page, group, [] {});
  EXPECT_EQ(checkpoint::find_damage(path, group), std::nullopt);
  NamedTensors tensors;
  for (const char* name : {"model", "optimizer", "ema"}) {
    append(tensors, checkpoint::read_group(path, name, [] {}));
  }
  return tensors;
}

void expect_same_tensors(const NamedTensors& got, const NamedTensors& expected) {
  ASSERT_EQ(names_of(got), names_of(expected));
  for (size_t i = 0; i < got.size(); ++i) {
    EXPECT_TRUE(got[i].second.equal(expected[i].second)) << got[i].first;
  }
}

TEST(ShardedCheckpoint, IsThatOfAnUnshardedRunWithPagesOfAnySizeAndLoadsIntoShares) {
  const mpi::Group& group = rig().group;
  const Scratch own;
  const fs::path folder = group.broadcast(own.path().string());
  if (group.first_rank_where(!fs::exists(folder))) GTEST_SKIP() << "the ranks share no temporary folder";
  const Trained whole("adamw", /*is_sharded=*/false, /*is_exact=*/true);
  const Trained sharded("adamw", /*is_sharded=*/true, /*is_exact=*/true);
  const NamedTensors expected = saved(*whole.replica, folder / "whole.h5", 4096);
  for (const auto& [name, tensor] : state_of(whole.toy.module)) {
    const at::Tensor stored = std::ranges::find(expected, name, &NamedTensors::value_type::first)->second;
    EXPECT_TRUE(stored.equal(tensor.cpu().to(stored.scalar_type()))) << name;
  }
  for (const int64_t page : {4096, 65536}) {
    expect_same_tensors(saved(*sharded.replica, folder / fmt::format("{}.h5", page), page), expected);
  }
  const Trained other("adamw", /*is_sharded=*/true, /*is_exact=*/false);
  device::StateDict state = other.replica->state_dict();
  std::erase_if(state, [](const device::StateTensor& tensor) { return tensor.path == "model/mask"; });
  checkpoint::load_state(folder / "whole.h5", state, group);
  expect_same_tensors(saved(*other.replica, folder / "loaded.h5", 4096), expected);
  group.run_on_all([] {});
}

}  // namespace
}  // namespace dtrain
