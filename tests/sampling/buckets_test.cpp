#include "dtrain/sampling/buckets.hpp"

#include <algorithm>

#include "dtrain/core/random.hpp"
#include "support.hpp"

namespace dtrain::sampling {
namespace {

using Numbers = std::vector<int64_t>;

LengthHistogram flat(int64_t longest, int64_t each) {
  LengthHistogram histogram;
  for (int64_t length = 1; length <= longest; ++length) histogram[length] = each;
  return histogram;
}

TEST(Buckets, HoldAsManySamplesAsFitAtTheirUpperEdge) {
  const Buckets buckets({3, 10}, {.tokens = 25});
  EXPECT_EQ(buckets.capacity(0), 8);
  EXPECT_EQ(buckets.capacity(1), 2);
  EXPECT_EQ(buckets.bucket_of(3), 0);
  EXPECT_EQ(buckets.bucket_of(4), 1);
  // With two lanes, the fuller lane has 9 samples of the first bucket and 3 of the second.
  EXPECT_EQ(buckets.steps_per_epoch(Numbers{17, 5}, 2), (Numbers{2, 2}));
  EXPECT_DOUBLE_EQ(buckets.padding({{3, 1}, {5, 1}}), 5.0 / 13);
}

TEST(Buckets, EdgesNeedAsLittlePaddingAsAnExhaustiveSearchFinds) {
  RandomGenerator random(RandomKey(5));
  for (int round = 0; round < 50; ++round) {
    LengthHistogram histogram;
    while (histogram.size() < 8) histogram[1 + random.below(60)] = 1 + random.below(100);
    std::vector<double> least(9, 1);
    for (unsigned chosen = 128; chosen < 256; ++chosen) {
      Numbers edges;
      int place = 0;
      for (const auto& [length, samples] : histogram) {
        if (((chosen >> place++) & 1U) != 0) edges.push_back(length);
      }
      least[edges.size()] = std::min(least[edges.size()], Buckets(edges, {.size = 1}).padding(histogram));
    }
    const auto found = optimal_edges(histogram, 20);
    ASSERT_EQ(found.size(), 8U);
    for (const Numbers& edges : found) {
      EXPECT_DOUBLE_EQ(Buckets(edges, {.size = 1}).padding(histogram), least[edges.size()]);
    }
  }
}

TEST(Buckets, ManyDistinctLengthsStillEndAtTheLongest) {
  const Numbers edges = optimal_edges(flat(50001, 1), 2).back();
  EXPECT_NEAR(static_cast<double>(edges.front()), 25000, 50);
  EXPECT_EQ(edges.back(), 50001);
}

TEST(Buckets, FollowTheRuleThatIsNamed) {
  const auto edges = [](const BucketConfig& config) {
    return choose_buckets(flat(81, 1), {.size = 1}, config, 1).edges();
  };
  EXPECT_EQ(edges({.count = 4, .edges = "exponential"}), (Numbers{3, 9, 27, 81}));
  EXPECT_EQ(edges({.count = 3, .edges = "quantile"}), (Numbers{27, 54, 81}));
  EXPECT_EQ(edges({.edges = "10, 0.2s"}), (Numbers{10, 20, 81}));
  EXPECT_EQ(edges({.edges = "10, 100, 200"}), (Numbers{10, 81}));
}

TEST(Buckets, EveryRuleEndsAtTheLongestSampleAndLeavesNoBucketEmpty) {
  RandomGenerator random(RandomKey(6));
  for (int round = 0; round < 200; ++round) {
    LengthHistogram histogram;
    for (int64_t i = random.below(30); i >= 0; --i) {
      histogram[1 + random.below(1 + random.below(5000))] = 1 + random.below(1 + random.below(500));
    }
    const int64_t count = 1 + random.below(40);
    for (const char* rule : {"optimal", "exponential", "quantile"}) {
      const Buckets buckets = choose_buckets(histogram, {.tokens = 5000}, {.count = count, .edges = rule}, 2);
      ASSERT_LE(buckets.size(), count) << rule;
      ASSERT_EQ(buckets.edges().back(), histogram.rbegin()->first) << rule;
      ASSERT_GT(std::ranges::min(buckets.count_samples(histogram)), 0) << rule;
    }
  }
}

TEST(Buckets, AQuadraticCostMakesLongBatchesSmallerButNeverEmpty) {
  const Buckets buckets({100, 1000, 6000}, {.seconds = 60, .quadratic = 1000});
  // The budget is 6,000 frames, and a sample of each bucket costs 110, 2,000 and 42,000.
  EXPECT_EQ(buckets.capacity(0), 54);
  EXPECT_EQ(buckets.capacity(1), 3);
  EXPECT_EQ(buckets.capacity(2), 1);
}

TEST(BatchesByLength, AreSortedAndFullAndGiveAnOverlongSampleItsOwn) {
  EXPECT_EQ(batches_by_length(Numbers{5, 30, 2, 3, 4, 2}, {.tokens = 10}),
            (std::vector<Numbers>{{2, 5, 3}, {4, 0}, {1}}));
}

TEST(Buckets, TheDefaultCountFallsBeforeBatchesStarve) {
  const LengthHistogram histogram = flat(40, 2000);
  const Buckets few_lanes = choose_buckets(histogram, {.tokens = 1000}, {}, 2);
  const Buckets many_lanes = choose_buckets(histogram, {.tokens = 1000}, {}, 128);
  EXPECT_LE(few_lanes.padding(histogram), 0.03);
  EXPECT_LT(many_lanes.size(), few_lanes.size());
  EXPECT_GE(many_lanes.fill(many_lanes.count_samples(histogram), 128), 0.85);
  EXPECT_EQ(choose_buckets(histogram, {.tokens = 1000}, {.count = 30}, 128).size(), 30);
}

}  // namespace
}  // namespace dtrain::sampling
