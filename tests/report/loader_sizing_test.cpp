#include "dtrain/report/loader_sizing.hpp"

#include "support.hpp"

namespace dtrain::report {
namespace {

/// Two ranks took 100 steps of 64 samples. Each rank's device was busy for 2 s, and its loaders for 9 s.
RunLog run_on(const std::string& device) {
  telemetry::TimeBreakdown::Rank rank{.loader = {.seconds = 9}};
  rank.seconds[telemetry::Phase::compute] = 1.5;
  rank.seconds[telemetry::Phase::reduce] = 0.25;
  rank.seconds[telemetry::Phase::update] = 0.25;
  rank.seconds[telemetry::Phase::data] = 7;
  RunLog run;
  run.launches.push_back({.ranks = 2,
                          .device = device,
                          .times = {.step = 100, .steps = 100, .ranks = {rank, rank}},
                          .has_rank_times = true});
  run.steps.push_back({.at = {.step = 100, .samples = 6400}});
  return run;
}

TEST(LoaderSizing, ARunOnGpusGivesBothRatesWithoutItsWaitForData) {
  const LoaderSizing need = LoaderSizing::measured(run_on("cuda")).value_or(LoaderSizing{});
  EXPECT_DOUBLE_EQ(need.core_rate, 3200.0 / 9);
  EXPECT_DOUBLE_EQ(need.gpu_rate, 1600);
  EXPECT_TRUE(has_words(need.text(), "(as the run measured). Give each GPU 6 cores, with data.workers 5"));
  EXPECT_FALSE(LoaderSizing::measured(run_on("cpu")));
}

TEST(LoaderSizing, ASlowRateIsNotShownAsZero) {
  const LoaderSizing slow{.core_rate = 0.25, .gpu_rate = 0.04};
  EXPECT_TRUE(has_words(slow.text(), "loads 0.25 samples/s, and a GPU takes 0.04 ("));
}

TEST(LoaderSizing, AnEstimateSaysSoAndFollowsThePixels) {
  const LoaderSizing need = LoaderSizing::estimated(450, kResNet50, 224);
  EXPECT_TRUE(has_words(need.text(), "an estimate, for ResNet-50 on an H100"));
  EXPECT_EQ(need.workers(), 8);
  EXPECT_EQ(LoaderSizing::estimated(450, kResNet50, 448).workers(), 2);
  EXPECT_EQ(LoaderSizing::estimated(450, kMaskRcnn, 1333).workers(), 1);
}

}  // namespace
}  // namespace dtrain::report
