#include "dtrain/run/progress.hpp"

#include "dtrain/core/random.hpp"
#include "dtrain/run/period.hpp"
#include "support.hpp"

namespace dtrain::run {
namespace {

TEST(BestCheckpoints, ATieGoesToTheLowerLossAndOnlyThatResetsPatience) {
  BestCheckpoints best;
  const auto add = [&](int64_t step, double value, double loss) {
    return best.add({.step = step, .value = value, .loss = loss}, "accuracy", /*higher_is_better=*/true, 1);
  };
  EXPECT_TRUE(add(1, 0.5, 2));
  EXPECT_FALSE(add(2, 0.5, 2));
  EXPECT_FALSE(add(3, 0.5, 3));
  EXPECT_FALSE(add(4, 0.4, 0));
  EXPECT_EQ(best.stale_validations, 3);
  EXPECT_TRUE(add(5, 0.5, 1));
  EXPECT_EQ(best.stale_validations, 0);
}

TEST(BestCheckpoints, ABasisKeepsItsBestWhileAnotherIsUsedButNotOnceTheSettingsChange) {
  Progress progress;
  BestCheckpoints& best = progress.best;
  best.add({.step = 1, .value = 0.1}, "loss on a", /*higher_is_better=*/false, 1);
  best.add({.step = 2, .value = 0.2}, "loss on b", /*higher_is_better=*/false, 1);
  EXPECT_EQ(best.step_to_beat("loss on a"), 1);
  EXPECT_EQ(best.step_to_beat("loss on b"), 2);
  EXPECT_EQ(best.step_to_beat("loss on c"), 0);
  best.retire(2);
  EXPECT_EQ(best.step_to_beat("loss on a"), 0);
  EXPECT_EQ(best.step_to_beat("loss on b"), 0);
  EXPECT_TRUE(best.add({.step = 3, .value = 9}, "loss on a", /*higher_is_better=*/false, 1));
  progress.position.step = 3;
  progress.record_save(1);
  EXPECT_EQ(progress.kept_steps, (std::set<int64_t>{1, 2, 3}));
}

TEST(Progress, TheBestOfEveryMetricAndTheNewestSavesNeverExpireAndAllOthersDo) {
  RandomGenerator random(RandomKey(2));
  for (int round = 0; round < 50; ++round) {
    Progress progress;
    std::set<int64_t> on_disk;
    std::map<std::string, std::pair<double, int64_t>> best_of;
    std::vector<int64_t> saves;
    const int64_t keep = 1 + random.below(3);
    for (int64_t step = 1; step < 60; ++step) {
      progress.position.step = step;
      bool is_best = false;
      if (random.below(2) == 0) {
        const std::string metric = std::to_string(random.below(3));
        const std::pair score(static_cast<double>(random.below(20)), step);
        is_best = progress.best.add({.step = step, .value = score.first, .loss = 1}, metric, false, 1);
        best_of[metric] = std::min(best_of.try_emplace(metric, score).first->second, score);
      }
      if (!is_best && random.below(3) > 0) continue;
      progress.record_save(keep);
      saves.push_back(step);
      on_disk.insert(step);
      if (random.below(2) == 0) progress = Progress::from_json(progress.to_json());
      for (const int64_t expired : progress.retention().expired) on_disk.erase(expired);

      std::set<int64_t> wanted(saves.end() - std::min(keep, std::ssize(saves)), saves.end());
      for (const auto& [metric, score] : best_of) wanted.insert(score.second);
      ASSERT_EQ(on_disk, wanted);
    }
  }
}

TEST(Progress, AnImpossiblePlaceInTheDataIsRefused) {
  Json json = Progress().to_json();
  json["epoch_step"] = 1'000'000'000'000;
  EXPECT_TRUE(refuses([&] { Progress::from_json(json); }, "impossible"));
}

TEST(AutoSaves, CostAHundredthOfTheTimeAndAreFromOneToFifteenMinutesApart) {
  EXPECT_EQ(auto_save_interval(0.01), 60);
  EXPECT_EQ(auto_save_interval(3), 300);
  EXPECT_EQ(auto_save_interval(50), 900);
}

}  // namespace
}  // namespace dtrain::run
