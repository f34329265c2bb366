#include "dtrain/sampling/sampler.hpp"

#include <algorithm>
#include <set>

#include "support.hpp"

namespace dtrain::sampling {
namespace {

/// A random dataset on uneven shards, some of them empty, and random settings.
struct Case {
  explicit Case(int seed) {
    RandomGenerator random{RandomKey(seed)};
    LengthHistogram histogram;
    shards.resize(1 + random.below(6));
    for (std::vector<int64_t>& shard : shards) {
      shard.resize(&shard == shards.data() ? 1 + random.below(80) : random.below(3) * random.below(60));
      for (int64_t& length : shard) ++histogram[lengths.emplace_back(length = 1 + random.below(20))];
    }
    batch.tokens = 20 + random.below(80);
    options = {.seed = seed, .lanes = 1 + random.below(7), .agree = random.below(4) > 0};
    options.local_lanes = {.begin = 0, .end = options.lanes};
    mixed = random.below(2) == 0;
    edges = optimal_edges(histogram, 1 + random.below(5)).back();
    share_at_random(random);
    steps = sum(buckets().steps_per_epoch(buckets().count_samples(histogram), options.lanes));
  }

  /// In half the cases, the lanes share a global batch that gives each of them room for the longest sample.
  void share_at_random(RandomGenerator& random) {
    batch.lanes = options.lanes;
    batch.shared.reset();
    if (random.below(2) == 0) {
      batch.shared = (20 * options.lanes) + random.below(1 + ((batch.budget() - 20) * options.lanes));
    }
  }

  [[nodiscard]] Buckets buckets() const { return {edges, batch}; }

  [[nodiscard]] BucketIndex index() const {
    BucketIndex made{.datasets = {{.mixed = mixed}}};
    made.buckets_of = [this](int64_t shard) {
      std::vector<int16_t> of_samples;
      for (const int64_t length : shards[shard]) {
        of_samples.push_back(static_cast<int16_t>(buckets().bucket_of(length)));
      }
      return of_samples;
    };
    for (int64_t shard = 0; shard < std::ssize(shards); ++shard) {
      made.counts.emplace_back(edges.size());
      for (const int16_t bucket : made.buckets_of(shard)) ++made.counts.back()[bucket];
    }
    return made;
  }

  [[nodiscard]] std::vector<StepPlan> run(int64_t count, Position start = {}) const {
    Sampler sampler(index(), buckets(), options, {}, start);
    std::vector<StepPlan> plans(count);
    for (StepPlan& plan : plans) plan = sampler.next();
    return plans;
  }

  std::vector<std::vector<int64_t>> shards;
  std::vector<int64_t> lengths;
  std::vector<int64_t> edges;
  BatchConfig batch;
  Sampler::Options options;
  bool mixed = false;
  int64_t steps = 0;
};

constexpr int kCases = 200;

std::vector<LaneIndices> first_partition(const BucketIndex& index, int64_t lanes, Range wanted) {
  return partition_epoch(index, 0, std::vector{EpochPartition{.lanes = lanes}}, wanted);
}

TEST(Sampler, UsesEverySampleOnceAnEpochInThePlannedSteps) {
  for (int seed = 0; seed < kCases; ++seed) {
    const Case c(seed);
    std::vector<std::vector<int>> uses(3, std::vector<int>(c.lengths.size()));
    for (const StepPlan& plan : c.run(3 * c.steps)) {
      ASSERT_EQ(plan.position.epoch, (plan.position.step - 1) / c.steps) << seed;
      for (const LanePlan& lane : plan.lanes) {
        for (const int64_t sample : lane.samples) ++uses[plan.position.epoch].at(sample);
      }
    }
    for (const std::vector<int>& epoch : uses) {
      ASSERT_EQ(epoch, std::vector<int>(c.lengths.size(), 1)) << seed;
    }
  }
}

TEST(EpochPartition, AssignsAllButTheSamplesThatAreLeftOut) {
  for (int seed = 0; seed < kCases; ++seed) {
    const Case c(seed);
    BucketIndex index = c.index();
    index.buckets_of = [&c, all = index.buckets_of](int64_t shard) {
      std::vector<int16_t> buckets = all(shard);
      for (size_t i = 0; i < buckets.size(); ++i) {
        if (c.shards[shard][i] % 3 == 0) buckets[i] = BucketIndex::kExcluded;
      }
      return buckets;
    };
    for (int64_t shard = 0; shard < std::ssize(c.shards); ++shard) {
      const std::vector<int16_t> buckets = index.buckets_of(shard);
      for (int64_t b = 0; b < std::ssize(c.edges); ++b) {
        index.counts[shard][b] = std::ranges::count(buckets, b);
      }
      index.excluded.push_back(std::ranges::count(buckets, BucketIndex::kExcluded));
    }
    std::vector<int> uses(c.lengths.size());
    for (const LaneIndices& indices : first_partition(index, c.options.lanes, c.options.local_lanes)) {
      for (const std::vector<int64_t>& bucket : indices) {
        for (const int64_t sample : bucket) ++uses.at(sample);
      }
    }
    for (size_t i = 0; i < uses.size(); ++i) ASSERT_EQ(uses[i], c.lengths[i] % 3 == 0 ? 0 : 1) << seed;
  }
}

TEST(Sampler, LanesShareABucketAndStayWithinTheBudget) {
  for (int seed = 0; seed < kCases; ++seed) {
    Case c(seed);
    c.options.agree = true;
    for (const StepPlan& plan : c.run(2 * c.steps)) {
      for (const LanePlan& lane : plan.lanes) {
        ASSERT_EQ(lane.bucket, plan.lanes[0].bucket) << seed;
        ASSERT_LE(std::abs(std::ssize(lane.samples) - std::ssize(plan.lanes[0].samples)), 1) << seed;
        for (const int64_t sample : lane.samples) {
          ASSERT_EQ(c.buckets().bucket_of(c.lengths[sample]), lane.bucket) << seed;
          ASSERT_LE(c.lengths[sample] * std::ssize(lane.samples), c.batch.budget()) << seed;
        }
      }
    }
  }
}

TEST(Sampler, LanesThatShareABatchTakeTheStepsOfOneLaneWithThatBatch) {
  const auto sizes_of = [](const Case& c) {
    std::vector<std::pair<int64_t, size_t>> sizes;
    for (const StepPlan& plan : c.run(c.steps)) {
      sizes.emplace_back(plan.lanes[0].bucket, 0);
      for (const LanePlan& lane : plan.lanes) sizes.back().second += lane.samples.size();
    }
    return sizes;
  };
  for (int seed = 0; seed < kCases; ++seed) {
    Case c(seed);
    c.options.agree = true;
    const int64_t limit = c.batch.budget() * c.options.lanes;
    c.batch = {.tokens = limit, .lanes = c.options.lanes, .shared = limit};
    const auto shared = sizes_of(c);
    c.batch = {.tokens = limit};
    c.options = {.seed = c.options.seed};
    ASSERT_EQ(shared, sizes_of(c)) << seed;
  }
}

TEST(Sampler, GoesOnFromAnyStepAsIfUnbroken) {
  for (int seed = 0; seed < kCases / 4; ++seed) {
    const Case c(seed);
    const std::vector<StepPlan> whole = c.run(2 * c.steps);
    for (auto last = whole.begin(); last != whole.end(); ++last) {
      ASSERT_EQ(c.run(whole.end() - last - 1, last->position), std::vector(last + 1, whole.end())) << seed;
    }
  }
}

TEST(Sampler, UsesEverySampleOnceHoweverOftenTheBatchChangesWithinAnEpoch) {
  for (int seed = 0; seed < kCases; ++seed) {
    Case c(seed);
    RandomGenerator random(RandomKey(seed).with("changes"));
    std::vector<int> uses(c.lengths.size());
    std::vector<EpochPartition> closed;
    Position at;
    const std::vector<int64_t> totals = c.index().totals();
    while (const int64_t steps_left =
               sum(c.buckets().steps_per_epoch(remaining_after(closed, totals), c.options.lanes))) {
      Sampler sampler(c.index(), c.buckets(), c.options, {}, at, closed);
      for (int64_t steps = 1 + random.below(std::min<int64_t>(steps_left, 6)); steps > 0; --steps) {
        const StepPlan plan = sampler.next();
        ASSERT_EQ(plan, Sampler(c.index(), c.buckets(), c.options, {}, at, closed).next()) << seed;
        at = plan.position;
        for (const LanePlan& lane : plan.lanes) {
          for (const int64_t sample : lane.samples) ++uses.at(sample);
        }
      }
      std::vector<EpochPartition> partitions = closed;
      partitions.push_back({.seed = c.options.seed, .lanes = c.options.lanes});
      const int64_t lane = random.below(c.options.lanes);
      ASSERT_EQ(partition_epoch(c.index(), 0, partitions, {.begin = lane, .end = lane + 1}).at(0),
                partition_epoch(c.index(), 0, partitions, c.options.local_lanes).at(lane))
          << seed;

      closed.push_back(Sampler::close_partition(totals, c.buckets(), c.options, at, closed));
      c.batch.tokens = 20 + random.below(80);
      c.options = {.seed = random.below(3), .lanes = 1 + random.below(7), .agree = random.below(4) > 0};
      c.options.local_lanes = {.begin = 0, .end = c.options.lanes};
      c.share_at_random(random);
    }
    ASSERT_EQ(uses, std::vector<int>(c.lengths.size(), 1)) << seed;
  }
}

TEST(EpochPartition, ALanesSamplesDoNotDependOnWhichOtherLanesAreAskedFor) {
  for (int seed = 0; seed < kCases; ++seed) {
    const Case c(seed);
    const std::vector<LaneIndices> all = first_partition(c.index(), c.options.lanes, c.options.local_lanes);
    for (int64_t lane = 0; lane < c.options.lanes; ++lane) {
      ASSERT_EQ(first_partition(c.index(), c.options.lanes, {.begin = lane, .end = lane + 1}).at(0),
                all[lane])
          << seed;
    }
  }
}

TEST(EpochPartition, ALaneOfMixedShardsReadsOnlyItsFew) {
  std::set<int64_t> read;
  const BucketIndex index{.counts = std::vector<std::vector<int64_t>>(64, {5, 5}),
                          .datasets = {{.mixed = true}},
                          .buckets_of = [&](int64_t shard) {
                            read.insert(shard);
                            return std::vector<int16_t>{0, 1, 0, 1, 0, 1, 0, 1, 0, 1};
                          }};
  first_partition(index, 16, {.begin = 5, .end = 6});
  EXPECT_EQ(read.size(), 4U);

  read.clear();
  const EpochPartition half_used{.lanes = 16, .cursors = std::vector<std::vector<int64_t>>(16, {10, 10})};
  partition_epoch(index, 0, std::vector{half_used, EpochPartition{.lanes = 8}}, {.begin = 5, .end = 6});
  EXPECT_EQ(read.size(), 8U);
}

TEST(EpochPartition, ALaneOfUnmixedShardsGetsSomeOfEach) {
  const BucketIndex index{.counts = std::vector<std::vector<int64_t>>(4, {400})};
  const std::vector<int64_t> indices = first_partition(index, 4, {.begin = 0, .end = 1})[0][0];
  for (int64_t shard = 0; shard < 4; ++shard) {
    EXPECT_NEAR(
        static_cast<double>(std::ranges::count(indices, shard, [](int64_t sample) { return sample / 400; })),
        100, 30);
  }
}

TEST(Sampler, NoEpochEndsInTinyBatchesAndEachHasItsOwnOrder) {
  Sampler sampler({.counts = {{101}}}, Buckets({1}, {.size = 10}), {});
  std::set<std::vector<int64_t>> batches;
  for (int step = 0; step < 22; ++step) {
    const std::vector<int64_t> samples = sampler.next().lanes[0].samples;
    EXPECT_GE(samples.size(), 9U);
    batches.insert(samples);
  }
  EXPECT_EQ(batches.size(), 22U);
}

}  // namespace
}  // namespace dtrain::sampling
