#include "dtrain/schedule/schedule.hpp"

#include <cmath>
#include <utility>

#include "dtrain/core/random.hpp"
#include "support.hpp"

namespace dtrain::schedule {
namespace {

LrScaling sgd_at(int64_t k) { return scale_lr({.reference_batch = 64}, 0.1, true, 64 * k); }

/// Returns a schedule of 100 steps with a peak learning rate of 1.
Schedule curve(const std::string& name, double warmup) {
  return {
      {.name = name, .length = Duration::steps(100), .warmup = Duration::steps(warmup)}, {.peak_lr = 1}, 10};
}

TEST(LrScaling, FollowsItsRule) {
  EXPECT_DOUBLE_EQ(sgd_at(4).peak_lr, 0.4);
  EXPECT_DOUBLE_EQ(scale_lr({.reference_batch = 64}, 0.1, false, 256).peak_lr, 0.2);
  EXPECT_DOUBLE_EQ(scale_lr({.rule = "none", .reference_batch = 64}, 0.1, true, 256).peak_lr, 0.1);
  EXPECT_DOUBLE_EQ(scale_lr({.rule = "linear", .reference_batch = 64}, 0.1, false, 32).peak_lr, 0.05);
}

TEST(LrScaling, StopsAtMaxLrAndStillWarmsUpFromTheUnscaledRate) {
  const LrScaling capped = scale_lr({.reference_batch = 64, .max_lr = 0.4}, 0.1, true, 64 * 32L);
  EXPECT_DOUBLE_EQ(capped.peak_lr, 0.4);
  EXPECT_DOUBLE_EQ(capped.warmup_from, 0.25);
  EXPECT_DOUBLE_EQ(scale_lr({.reference_batch = 64, .max_lr = 0.4}, 0.1, true, 128).peak_lr, 0.2);
}

TEST(BatchChange, KeepsThePlaceOnTheCurveRampsUpAndFallsAtOnce) {
  RandomGenerator random(RandomKey(7));
  for (int round = 0; round < 100; ++round) {
    const Duration length = round % 2 == 0 ? Duration::epochs(9) : Duration::steps(9 * 840);
    const ScheduleConfig config{.name = "linear", .length = length, .warmup = Duration::steps(0)};
    int64_t k = 1 + random.below(8);
    Schedule schedule(config, sgd_at(k), 840 / k);
    int64_t step = 0;
    // `seen` counts reference batches. An epoch has 840, which is a whole number of steps at any k up to 8.
    for (int64_t seen = 840; seen < 9L * 840; seen += 840 * (1 + random.below(3))) {
      step = schedule.total_steps() - (((9L * 840) - seen) / k);
      const int64_t old_k = std::exchange(k, 1 + random.below(8));
      const Schedule before = schedule;
      schedule = Schedule(config, sgd_at(k), 840 / k)
                     .after_batch_change(before, step, static_cast<double>(k) / static_cast<double>(old_k),
                                         seen / 840, 840 / k);
      const Schedule always(config, sgd_at(k), 840 / k);
      ASSERT_EQ(schedule.total_steps() - step, always.total_steps() - (seen / k));
      ASSERT_NEAR(schedule.lr(step + 1), std::min(before.lr(step + 1), always.lr((seen / k) + 1)), 1e-12);
      const int64_t ramp = schedule.batch_change().ramp_steps;
      ASSERT_LE(ramp, 200);
      ASSERT_DOUBLE_EQ(schedule.lr(step + ramp + 1), always.lr((seen / k) + ramp + 1));
    }
  }
}

TEST(Wsd, HoldsThePeakAndFallsInTheLastFifth) {
  const Schedule wsd = curve("wsd", 10);
  EXPECT_EQ(wsd.last_stable_step(), 80);
  EXPECT_LT(wsd.lr(10), 1);
  for (int64_t step = 11; step <= 81; ++step) ASSERT_EQ(wsd.lr(step), 1) << step;
  EXPECT_DOUBLE_EQ(wsd.lr(91), 0.5);
  EXPECT_NEAR(wsd.lr(100), 0.05, 1e-12);
  EXPECT_EQ(curve("cosine", 10).last_stable_step(), std::nullopt);
}

TEST(Wsd, ALengthenedRunNeverJumpsUpAndEndsAsALongOneDoes) {
  RandomGenerator random(RandomKey(3));
  for (int round = 0; round < 200; ++round) {
    const auto of_length = [](int64_t steps) {
      return Schedule({.name = "wsd", .length = Duration::steps(static_cast<double>(steps))}, {.peak_lr = 1},
                      10);
    };
    const int64_t length = 100 + random.below(900);
    const Schedule before = of_length(length);
    const Schedule whole = of_length(length * (2 + random.below(30)));
    const int64_t step = before.warmup_steps() + 1 + random.below(length - before.warmup_steps());
    const Schedule next = whole.after_length_change(before, step);
    ASSERT_EQ(next.total_steps(), whole.total_steps());
    ASSERT_NEAR(next.lr(step + 1), before.lr(step + 1), 1e-12) << round;
    for (int64_t later = step + 1; later < next.last_stable_step().value_or(0); ++later) {
      ASSERT_GE(next.lr(later + 1), next.lr(later)) << round;
    }
    ASSERT_DOUBLE_EQ(next.lr(next.total_steps()), whole.lr(whole.total_steps()));
  }
}

TEST(CompressedSchedule, ReachesThePeakWithinAQuarterAndEndsLow) {
  const Schedule whole({.length = Duration::steps(64000)}, sgd_at(8), 100);
  for (int64_t steps = 10; steps < 3000; steps += 37) {
    double peak = 0;
    for (int64_t step = 1; step <= (steps / 4) + 1; ++step) {
      peak = std::max(peak, whole.compressed_lr(step, steps));
    }
    ASSERT_DOUBLE_EQ(peak, 0.8) << steps;
    ASSERT_LT(whole.compressed_lr(steps, steps), 0.04) << steps;
  }
}

TEST(BatchChange, ALargerBatchDoesNotSendARunBackIntoWarmup) {
  const ScheduleConfig config{
      .name = "constant", .length = Duration::steps(10000), .warmup = Duration::steps(200)};
  const Schedule before(config, {.peak_lr = 1}, 1600);
  const Schedule grown =
      Schedule(config, {.batch_ratio = 16, .peak_lr = 4}, 100).after_batch_change(before, 250, 16, 0, 85);
  for (int64_t step = 251; step < grown.total_steps(); ++step) ASSERT_GE(grown.lr(step), 1) << step;
  EXPECT_EQ(grown.lr(251), 1);
  EXPECT_EQ(grown.lr(grown.total_steps()), 4);
}

TEST(Schedule, LengthsInStepsAreAtTheReferenceBatch) {
  const ScheduleConfig config{.name = "step",
                              .length = Duration::steps(90000),
                              .warmup = Duration::steps(0),
                              .milestones = {Duration::steps(60000), Duration::epochs(20)}};
  const Schedule schedule(config, sgd_at(4), 1000);
  EXPECT_EQ(schedule.total_steps(), 22500);
  EXPECT_DOUBLE_EQ(schedule.lr(15000), 0.4);
  EXPECT_DOUBLE_EQ(schedule.lr(15001), 0.04);
  EXPECT_DOUBLE_EQ(schedule.lr(20001), 0.004);
}

TEST(Warmup, StartsAtTheUnscaledRateForSgdAndElseAtZero) {
  const ScheduleConfig config{
      .name = "constant", .length = Duration::epochs(10), .warmup = Duration::epochs(1)};
  const Schedule sgd(config, sgd_at(8), 100);
  EXPECT_DOUBLE_EQ(sgd.lr(1), 0.1);
  EXPECT_DOUBLE_EQ(sgd.lr(51), 0.45);
  EXPECT_DOUBLE_EQ(sgd.lr(101), 0.8);
  EXPECT_EQ(Schedule(config, sgd_at(1), 100).lr(1), 0);
  EXPECT_EQ(Schedule(config, scale_lr({.reference_batch = 1}, 0.1, false, 8), 100).lr(1), 0);
}

TEST(Warmup, HasAFloorOnlyWhenTheBatchHasGrown) {
  const auto steps = [](std::optional<Duration> warmup, int64_t k, int64_t total) {
    return Schedule({.length = Duration::epochs(1), .warmup = warmup}, sgd_at(k), total).warmup_steps();
  };
  EXPECT_EQ(steps(std::nullopt, 1, 1000), 50);
  EXPECT_EQ(steps(std::nullopt, 2, 1000), 200);
  EXPECT_EQ(steps(std::nullopt, 2, 400), 100);
  EXPECT_EQ(steps(std::nullopt, 2, 10000), 500);
  EXPECT_EQ(steps(Duration::steps(4000), 10, 10000), 400);
  EXPECT_EQ(steps(Duration::steps(500), 10, 10000), 200);
  EXPECT_EQ(steps(Duration::steps(50), 10, 10000), 50);
  EXPECT_EQ(steps(Duration::steps(0), 10, 10000), 0);
}

TEST(Schedule, EachCurveHasItsShape) {
  EXPECT_EQ(curve("constant", 20).lr(100), 1);
  EXPECT_DOUBLE_EQ(curve("cosine", 10).lr(41), 0.75);
  EXPECT_DOUBLE_EQ(curve("linear", 20).lr(81), 0.25);
  EXPECT_DOUBLE_EQ(curve("inverse_sqrt", 20).lr(81), 0.5);
  EXPECT_DOUBLE_EQ(curve("step", 0).lr(34), 1);
  EXPECT_DOUBLE_EQ(curve("step", 0).lr(35), 0.1);
  EXPECT_DOUBLE_EQ(
      Schedule({.name = "linear", .length = Duration::steps(4), .final = 0.2}, {.peak_lr = 1}, 1).lr(3), 0.6);
}

TEST(Schedule, AWarmupAtItsMinimumDoesNotLiftTheInverseSquareRoot) {
  RandomGenerator random(RandomKey(7));
  for (int round = 0; round < 100; ++round) {
    const int64_t k = int64_t{2} << random.below(8);
    ScheduleConfig config{.name = "inverse_sqrt", .length = Duration::steps(512'000)};
    if (round % 2 == 0) config.warmup = Duration::steps(static_cast<double>(1 + random.below(8000)));
    const Schedule one(config, sgd_at(1), 1);
    const Schedule many(config, sgd_at(k), 1);
    const int64_t warmup = many.warmup_steps();
    const int64_t done = warmup + random.below(many.total_steps() - warmup);
    ASSERT_NEAR(many.lr(done + 1) / one.lr((done * k) + 1), static_cast<double>(k), 1e-9) << k << " " << done;
    ASSERT_LE(many.lr(warmup), many.lr(warmup + 1));
  }
}

TEST(Schedule, RisesThenFallsAndIsTheSameAtTheSameDataSeen) {
  RandomGenerator random(RandomKey(6));
  for (int round = 0; round < 40; ++round) {
    const int64_t k = 1 + random.below(8);
    const int64_t epoch = 5 + random.below(20);
    for (const char* name : {"constant", "cosine", "linear", "step", "inverse_sqrt"}) {
      const ScheduleConfig config{
          .name = name, .length = Duration::epochs(9), .warmup = Duration::epochs(1), .warmup_from = 0};
      const Schedule small(config, sgd_at(1), epoch * k);
      const Schedule large(config, sgd_at(k), epoch);
      for (int64_t done = 1; done < large.total_steps(); ++done) {
        const double rate = large.lr(done + 1);
        ASSERT_NEAR(rate, small.lr((done * k) + 1) * static_cast<double>(k), 1e-12) << name;
        ASSERT_TRUE(done <= epoch ? rate > large.lr(done) : rate <= large.lr(done) && rate > 0) << name;
      }
    }
  }
}

}  // namespace
}  // namespace dtrain::schedule
