#include "dtrain/preflight/memory.hpp"

#include "support.hpp"

namespace dtrain::preflight {
namespace {

constexpr int64_t kBillion = 1'000'000'000;

MemorySettings on_ranks(int64_t ranks) {
  return {.ranks = ranks, .lanes = ranks, .samples = 32, .batch = {.size = 32}, .reference_batch = 64};
}

TEST(Memory, AdamWTakesEightBytesForEachParameterWhichShardingDividesAmongTheRanks) {
  const ModelFootprint model{.weights = {.all = kBillion}};
  MemorySettings settings = on_ranks(8);
  EXPECT_EQ(MemoryEstimate::of(model, settings).state, kBillion);
  EXPECT_EQ(MemoryEstimate::of(model, settings).checkpoint, 12 * kBillion / 8);
  settings.optim.shard = false;
  EXPECT_EQ(MemoryEstimate::of(model, settings).state, 8 * kBillion);
}

TEST(Memory, TheRemedyStopsAtTheFirstFlagsThatAreEnough) {
  const ModelFootprint model{.weights = {.all = kBillion}, .sample_bytes = 1e9};
  MemorySettings settings = on_ranks(8);
  settings.optim = {.ema = 0.9, .shard = false};
  const auto flags_for = [&](int64_t gigabytes) {
    const MemoryRemedy remedy = MemoryRemedy::find(model, settings, gigabytes * kBillion);
    return join(remedy.flags, " ") + (remedy.total > gigabytes * kBillion ? " falls short" : "");
  };
  // Unsharded it takes 54.4 GB, and sharded 43.9. A second lane on a rank adds 2.
  EXPECT_EQ(flags_for(55), "");
  EXPECT_EQ(flags_for(44), "--optim.shard true");
  EXPECT_EQ(flags_for(22), "--optim.shard true --batch.size 8 --batch.lanes 32 --scale.reference_batch 64");
  EXPECT_EQ(flags_for(14),
            "--optim.shard true --batch.size 1 --batch.lanes 256 --scale.reference_batch 64 --optim.ema 0");
  EXPECT_TRUE(flags_for(10).ends_with("falls short"));
}

}  // namespace
}  // namespace dtrain::preflight
