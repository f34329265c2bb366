#include "dtrain/sampling/weights.hpp"

#include <set>

#include "dtrain/sampling/sampler.hpp"
#include "support.hpp"

namespace dtrain::sampling {
namespace {

/// A few random datasets with weights, on uneven shards. Samples of length 7 are excluded.
struct Mixture {
  static constexpr int64_t kExcludedLength = 7;

  struct Part {
    Range positions;
    int64_t samples = 0;
    /// What an epoch must take, worked out in integers.
    int64_t uses = 0;
  };

  Mixture(int seed, bool has_fractions) : random(RandomKey(seed)) {
    index.datasets.clear();
    for (int64_t count = 1 + random.below(4); count > 0; --count) {
      const int64_t twentieths = has_fractions ? 1 + random.below(50) : 20 * (1 + random.below(3));
      add_dataset(twentieths);
    }
    edges = optimal_edges(uses, 1 + random.below(5)).back();
    draw_batch();
    for (const int64_t length : lengths) {
      buckets_of_samples.push_back(length == kExcludedLength
                                       ? BucketIndex::kExcluded
                                       : static_cast<int16_t>(buckets().bucket_of(length)));
    }
    index.buckets_of = [this](int64_t shard) {
      return std::vector(buckets_of_samples.begin() + shards[shard].begin,
                         buckets_of_samples.begin() + shards[shard].end);
    };
    for (int64_t shard = 0; shard < std::ssize(shards); ++shard) {
      const std::vector<int16_t> own = index.buckets_of(shard);
      index.excluded.push_back(std::ranges::count(own, BucketIndex::kExcluded));
      index.counts.emplace_back();
      for (int64_t b = 0; b < buckets().size(); ++b) {
        index.counts.back().push_back(std::ranges::count(own, b));
      }
    }
  }

  void add_dataset(int64_t twentieths) {
    const double weight = static_cast<double>(twentieths) / 20;
    index.datasets.push_back(
        {.first_shard = std::ssize(shards), .mixed = random.below(2) == 0, .weight = weight});
    Part part{.positions = {.begin = std::ssize(lengths)}};
    LengthHistogram histogram;
    const int64_t longest = 1 + random.below(20);
    for (int64_t count = 1 + random.below(3); count > 0; --count) {
      const int64_t size = count == 1 ? 1 + random.below(40) : random.below(2) * random.below(40);
      shards.push_back(Range{.end = size}.moved_by(std::ssize(lengths)));
      for (int64_t i = 0; i < size; ++i) {
        const int64_t length = lengths.emplace_back(i == 0 ? 1 : 1 + random.below(longest));
        if (length != kExcludedLength) ++histogram[length], ++part.samples;
      }
    }
    part.positions.end = std::ssize(lengths);
    part.uses = ceil_div(part.samples * twentieths, 20);
    parts.push_back(part);
    add_uses(histogram, weight, uses);
  }

  void draw_batch() {
    const int64_t lanes = 1 + random.below(5);
    options = {.seed = options.seed, .lanes = lanes, .local_lanes = {.end = lanes}};
    batch = {.tokens = 20 + random.below(60), .lanes = lanes};
    if (random.below(2) == 0) batch.shared = (20 * lanes) + random.below(1 + ((batch.budget() - 20) * lanes));
  }

  [[nodiscard]] Buckets buckets() const { return {edges, batch}; }

  /// The steps of an epoch as a run's plan counts them, from the histogram alone.
  [[nodiscard]] int64_t steps() const {
    return sum(buckets().steps_per_epoch(buckets().count_samples(uses), options.lanes));
  }

  [[nodiscard]] std::vector<StepPlan> run(int64_t epochs) const {
    Sampler sampler(index, buckets(), options);
    std::vector<StepPlan> plans(epochs * steps());
    for (StepPlan& plan : plans) plan = sampler.next();
    return plans;
  }

  /// Whether `times`, the uses of each sample in some `epochs`, are as even as the weights allow.
  [[nodiscard]] testing::AssertionResult is_even(const std::vector<int64_t>& times, int64_t epochs) const {
    for (const Part& part : parts) {
      const int64_t due = epochs * part.uses;
      const int64_t total = sum(std::span(times).subspan(part.positions.begin, part.positions.size()));
      if (total != due) return testing::AssertionFailure() << total << " uses, not " << due;
      for (int64_t i = part.positions.begin; i < part.positions.end; ++i) {
        const bool is_fair = times[i] == due / part.samples || times[i] == ceil_div(due, part.samples);
        if (lengths[i] == kExcludedLength ? times[i] == 0 : is_fair) continue;
        return testing::AssertionFailure() << "sample " << i << " is used " << times[i] << " times";
      }
    }
    return testing::AssertionSuccess();
  }

  RandomGenerator random;
  std::vector<int64_t> lengths;
  std::vector<int16_t> buckets_of_samples;
  std::vector<Range> shards;
  std::vector<Part> parts;
  LengthHistogram uses;
  std::vector<int64_t> edges;
  BucketIndex index;
  BatchConfig batch;
  Sampler::Options options{.seed = random.below(100)};
};

constexpr int kMixtures = 200;

void count_uses(const StepPlan& plan, std::vector<int64_t>& times) {
  for (const LanePlan& lane : plan.lanes) {
    for (const int64_t sample : lane.samples) ++times.at(sample);
  }
}

std::multiset<int64_t> use_numbers(std::span<const StepPlan> plans) {
  std::multiset<int64_t> numbers;
  for (const StepPlan& plan : plans) {
    for (const LanePlan& lane : plan.lanes) numbers.insert(lane.uses.begin(), lane.uses.end());
  }
  return numbers;
}

TEST(Weights, AnEpochTakesTheProductRoundedUp) {
  EXPECT_EQ(uses_per_epoch(30, 0.1), 3);
  EXPECT_EQ(uses_per_epoch(31, 0.1), 4);
  EXPECT_EQ(uses_per_epoch(100, 1.1), 110);
  EXPECT_EQ(uses_per_epoch(5, 1e-300), 1);
  EXPECT_EQ(uses_per_epoch(40'000'000'001, 1000), 40'000'000'001'000);
  EXPECT_EQ(sum(uses_by_length(std::array<int64_t, 2>{30'000'000'000, 10'000'000'000}, 0.3)), 12'000'000'000);
}

TEST(Weights, AnyEpochsInARowUseADatasetsSamplesEquallyOftenInThePlannedSteps) {
  constexpr int64_t kEpochs = 7;
  for (int seed = 0; seed < kMixtures; ++seed) {
    const Mixture c(seed, /*has_fractions=*/seed % 4 > 0);
    const std::vector<StepPlan> plans = c.run(kEpochs);
    for (const int64_t first : {0, 3}) {
      std::vector<int64_t> times(c.lengths.size());
      for (int64_t step = first * c.steps(); step < std::ssize(plans); ++step) {
        ASSERT_EQ(plans[step].position.epoch, step / c.steps()) << seed;
        count_uses(plans[step], times);
        if ((step + 1) % c.steps() > 0) continue;
        ASSERT_TRUE(c.is_even(times, ((step + 1) / c.steps()) - first)) << seed;
      }
    }
  }
}

TEST(Weights, AStepHasOneBucketAndOnlyAFractionPutsAFewSamplesInALongerOne) {
  for (int seed = 0; seed < kMixtures; ++seed) {
    const bool has_fractions = seed % 2 > 0;
    const Mixture c(seed, has_fractions);
    std::array<int64_t, 3> moved{};
    for (const StepPlan& plan : c.run(moved.size())) {
      ASSERT_FALSE(use_numbers(std::span(&plan, 1)).empty()) << seed;
      for (const LanePlan& lane : plan.lanes) {
        ASSERT_EQ(lane.bucket, plan.lanes[0].bucket) << seed;
        for (const int64_t sample : lane.samples) {
          ASSERT_LE(c.lengths[sample], c.edges[lane.bucket]) << seed;
          ASSERT_LE(c.edges[lane.bucket] * std::ssize(lane.samples), c.batch.budget()) << seed;
          moved.at(plan.position.epoch) += c.buckets_of_samples[sample] == lane.bucket ? 0 : 1;
        }
      }
    }
    ASSERT_LE(std::ranges::max(moved), has_fractions ? std::ssize(c.parts) * (std::ssize(c.edges) - 1) : 0)
        << seed;
  }
}

TEST(Weights, EachUseOfASampleHasItsOwnNumberAndTheFirstHasItsPosition) {
  for (int seed = 0; seed < kMixtures; ++seed) {
    const Mixture c(seed, /*has_fractions=*/true);
    const std::vector<StepPlan> plans = c.run(1);
    std::vector<int64_t> times(c.lengths.size());
    for (const StepPlan& plan : plans) count_uses(plan, times);
    std::multiset<int64_t> expected;
    for (int64_t sample = 0; sample < std::ssize(times); ++sample) {
      for (int64_t use = 0; use < times[sample]; ++use) expected.insert(sample + (use * std::ssize(times)));
    }
    ASSERT_EQ(use_numbers(plans), expected) << seed;
  }
}

TEST(Weights, AnEpochHasTheSameUsesHoweverOftenTheLanesChangeWithinIt) {
  for (int seed = 0; seed < kMixtures; ++seed) {
    Mixture c(seed, /*has_fractions=*/true);
    const std::vector<StepPlan> unbroken = c.run(2);
    const std::vector<int64_t> totals = c.buckets().count_samples(c.uses);
    Position at{.step = c.steps(), .epoch = 1};
    const std::multiset<int64_t> expected = use_numbers(std::span(unbroken).subspan(at.step));
    std::vector<StepPlan> plans;
    std::vector<EpochPartition> closed;
    while (const int64_t left =
               sum(c.buckets().steps_per_epoch(remaining_after(closed, totals), c.options.lanes))) {
      Sampler sampler(c.index, c.buckets(), c.options, {}, at, closed);
      // A rank that has only the last lane must get the same samples for it.
      std::vector<EpochPartition> all = closed;
      all.push_back({.seed = c.options.seed, .lanes = c.options.lanes});
      ASSERT_EQ(
          partition_epoch(c.index, 1, all, {.begin = c.options.lanes - 1, .end = c.options.lanes}).at(0),
          partition_epoch(c.index, 1, all, c.options.local_lanes).back())
          << seed;
      for (int64_t steps = 1 + c.random.below(std::min<int64_t>(left, 6)); steps > 0; --steps) {
        at = plans.emplace_back(sampler.next()).position;
      }
      closed.push_back(Sampler::close_partition(totals, c.buckets(), c.options, at, closed));
      c.draw_batch();
    }
    ASSERT_EQ(use_numbers(plans), expected) << seed;
  }
}

TEST(Weights, ALaneGetsItsShareOfEachDatasetFromFewOfItsShards) {
  std::set<int64_t> read;
  const BucketIndex index{
      .counts = std::vector<std::vector<int64_t>>(64, {0, 10}),
      .datasets = {{.mixed = true, .weight = 0.5}, {.first_shard = 48, .mixed = true, .weight = 3}},
      .buckets_of = [&](int64_t shard) {
        read.insert(shard);
        return std::vector<int16_t>(10, 1);
      }};
  for (int64_t lane = 0; lane < 16; ++lane) {
    read.clear();
    const std::vector<int64_t> numbers = partition_epoch(index, 0, std::vector{EpochPartition{.lanes = 16}},
                                                         {.begin = lane, .end = lane + 1})[0][1];
    EXPECT_EQ(numbers.size(), 45U);
    EXPECT_EQ(std::ranges::count_if(numbers, [](int64_t number) { return number % 640 < 480; }), 15);
    EXPECT_EQ(read.size(), 4U);
  }
}

TEST(Weights, AFractionOfDataWhoseClassesTakeTurnsHasEveryClass) {
  const BucketIndex index{.counts = {{10000}}, .datasets = {{.weight = 0.1}}};
  const std::vector<LaneIndices> lanes = partition_epoch(index, 0, std::vector{EpochPartition{}}, {.end = 1});
  std::array<double, 10> classes{};
  for (const int64_t sample : lanes[0][0]) ++classes.at(sample % 10);
  for (const double count : classes) EXPECT_NEAR(count, 100, 40);
}

}  // namespace
}  // namespace dtrain::sampling
