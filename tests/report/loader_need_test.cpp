#include "dtrain/report/loader_need.hpp"

#include "support.hpp"

namespace dtrain {
namespace {

/// Two ranks took 100 steps of 64 samples. Each rank's device was busy for 2 s, and its loaders for 9 s.
Record run_on(const std::string& device) {
  Account::Rank rank{.load = {.seconds = 9}};
  rank.seconds[Phase::compute] = 1.5;
  rank.seconds[Phase::reduce] = 0.25;
  rank.seconds[Phase::update] = 0.25;
  rank.seconds[Phase::data] = 7;
  Record run;
  run.launches.push_back({.ranks = 2,
                          .device = device,
                          .account = {.step = 100, .steps = 100, .ranks = {rank, rank}},
                          .by_rank = true});
  run.steps.push_back({.at = {.step = 100, .samples = 6400}});
  return run;
}

TEST(LoaderSizing, ARunOnGpusGivesBothRatesWithoutItsWaitForData) {
  const LoaderNeed need = LoaderNeed::measured(run_on("cuda")).value_or(LoaderNeed{});
  EXPECT_DOUBLE_EQ(need.core_rate, 3200.0 / 9);
  EXPECT_DOUBLE_EQ(need.gpu_rate, 1600);
  EXPECT_TRUE(has_words(need.text(), "(as the run measured). Give each GPU 6 cores, with data.workers 5"));
  EXPECT_FALSE(LoaderNeed::measured(run_on("cpu")));
}

TEST(LoaderSizing, AnEstimateSaysSoAndFollowsThePixels) {
  const LoaderNeed need = LoaderNeed::estimated(450, kResNet50, 224);
  EXPECT_TRUE(has_words(need.text(), "an estimate, for ResNet-50 on an H100"));
  EXPECT_EQ(need.workers(), 8);
  EXPECT_EQ(LoaderNeed::estimated(450, kResNet50, 448).workers(), 2);
  EXPECT_EQ(LoaderNeed::estimated(450, kMaskRcnn, 1333).workers(), 1);
}

}  // namespace
}  // namespace dtrain
