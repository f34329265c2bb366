// Runs the real sampler on a simulated speech corpus, where an utterance of T seconds is T + T²/30 of work.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "dtrain/sampling/sampler.hpp"
#include "support.hpp"

namespace dtrain::sampling {
namespace {

/// A simulated epoch's statistics, all in percent.
struct Outcome {
  double same_bucket = 0;
  double waiting = 0;
  /// The work on unpadded samples, divided by the lane count times the slowest lane's work.
  double efficiency = 0;
};

/// Returns lengths in frames that are log-normal, with a median of 6 s and σ 0.7, clipped to 0.5 s and 35 s.
std::vector<int64_t> utterances() {
  RandomGenerator random{RandomKey(0)};
  std::vector<int64_t> lengths(96000);
  for (int64_t& length : lengths) {
    const double radius = std::sqrt(-2 * std::log(1 - random.uniform()));
    const double normal = radius * std::cos(2 * std::numbers::pi * random.uniform());
    length = std::clamp<int64_t>(std::llround(600 * std::exp(0.7 * normal)), 50, 3500);
  }
  return lengths;
}

Outcome simulate(int64_t lanes, bool agree) {
  const std::vector<int64_t> lengths = utterances();
  LengthHistogram histogram;
  for (const int64_t length : lengths) ++histogram[length];
  const Buckets buckets = choose_buckets(histogram, {.seconds = 300}, {.count = 30}, lanes);
  std::vector<int16_t> of_samples(lengths.size());
  std::ranges::transform(lengths, of_samples.begin(),
                         [&](int64_t length) { return static_cast<int16_t>(buckets.bucket_of(length)); });
  const std::vector<int64_t> counts = buckets.count_samples(histogram);
  Sampler sampler({.counts = {counts}, .buckets_of = [&](int64_t) { return of_samples; }}, buckets,
                  {.lanes = lanes, .local_lanes = {.begin = 0, .end = lanes}, .agree = agree});

  const BatchConfig work{.quadratic = 3000};
  const int64_t steps = sum(buckets.steps_per_epoch(counts, lanes));
  double same = 0;
  double useful = 0;
  double busy = 0;
  double spent = 0;
  for (int64_t step = 0; step < steps; ++step) {
    const StepPlan plan = sampler.next();
    double slowest = 0;
    for (const LanePlan& lane : plan.lanes) {
      int64_t longest = 0;
      for (const int64_t sample : lane.samples) {
        useful += work.cost(lengths[sample]);
        longest = std::max(longest, lengths[sample]);
      }
      const double padded = work.cost(longest) * static_cast<double>(lane.samples.size());
      busy += padded;
      slowest = std::max(slowest, padded);
    }
    spent += slowest * static_cast<double>(lanes);
    if (std::ranges::count(plan.lanes, plan.lanes[0].bucket, &LanePlan::bucket) == lanes) ++same;
  }
  const Outcome outcome{.same_bucket = 100 * same / static_cast<double>(steps),
                        .waiting = 100 * (1 - (busy / spent)),
                        .efficiency = 100 * useful / spent};
  fmt::print("{} lanes, agree {}: same bucket {:.1f}%, waiting {:.2f}%, efficiency {:.2f}%\n", lanes, agree,
             outcome.same_bucket, outcome.waiting, outcome.efficiency);
  return outcome;
}

// The expected figures are from a simulation of the design that shares no code with the sampler.
TEST(SimulatedSpeech, EightLanesHardlyWait) {
  const Outcome outcome = simulate(8, /*agree=*/true);
  EXPECT_EQ(outcome.same_bucket, 100);
  EXPECT_NEAR(outcome.waiting, 0.5, 0.5);
  EXPECT_NEAR(outcome.efficiency, 94.4, 0.5);
}

TEST(SimulatedSpeech, SixtyFourLanesHardlyWait) {
  const Outcome outcome = simulate(64, /*agree=*/true);
  EXPECT_EQ(outcome.same_bucket, 100);
  EXPECT_NEAR(outcome.waiting, 2.3, 0.5);
  EXPECT_NEAR(outcome.efficiency, 92.8, 0.5);
}

TEST(SimulatedSpeech, LanesThatDrawTheirOwnBucketsWaitAFifthOfTheTime) {
  EXPECT_GT(simulate(8, /*agree=*/false).waiting, 20);
  EXPECT_GT(simulate(64, /*agree=*/false).waiting, 20);
}

}  // namespace
}  // namespace dtrain::sampling
