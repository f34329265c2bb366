// Runs the search of dtrain probe on a formula for the loss, whose true limit is known.
#include "dtrain/preflight/batch_search.hpp"

#include "dtrain/core/random.hpp"
#include "support.hpp"

namespace dtrain::preflight {
namespace {

using report::ProbeResult;

/// A recipe whose trials lose nothing up to a batch of `limit`, or of `remedied` with the remedy "good".
struct Recipe {
  int64_t samples = 64'000'000;
  int64_t expected = 512;
  int64_t limit = 512;
  int64_t remedied = 0;
  double seed_spread = 0.01;
  size_t trials_in_budget = SIZE_MAX;

  [[nodiscard]] ProbeResult probe() const {
    ProbeResult result{.unit = "sample", .reference_batch = 64};
    const auto train = [&](BatchSearch::Trial& trial) -> std::optional<std::string> {
      if (result.trials.size() == trials_in_budget) return "the budget ran out";
      const bool lags = trial.batch > (trial.remedy == "good" ? remedied : limit);
      trial.loss = (lags ? 100 : 1 / trial.share) * (1 + (seed_spread * static_cast<double>(trial.seed)));
      if (trial.remedy == "diverging") trial.loss = NAN;
      return std::nullopt;
    };
    const auto remedies = [](int64_t /*batch*/) -> std::vector<BatchSearch::Trial> {
      return {{.remedy = "good", .settings = {{.key = "optim.name", .value = "good"}}},
              {.remedy = "diverging"}};
    };
    BatchSearch{.expected_limit = expected,
                .is_like_sgd = expected % 2 == 1,
                .measuring_work = 0.003,
                .steps_at = [&](int64_t batch) { return samples / batch; },
                .remedies_at = remedies,
                .train = train,
                .on_trial = [](const BatchSearch::Trial& /*trial*/) {}}
        .run(result);
    return result;
  }
};

TEST(BatchSearch, FindsTheLimitFromEitherSideAndRaisesItWithTheRemedyThatWorks) {
  for (const int64_t limit : {64, 256, 512, 2048}) {
    const ProbeResult result = Recipe{.limit = limit, .remedied = 4 * limit}.probe();
    EXPECT_EQ(result.max_batch, limit);
    EXPECT_EQ(result.stopped_looking, "");
    EXPECT_EQ(result.remedied_max_batch, 4 * limit);
    EXPECT_TRUE(has_words(result.advice_text(), "name = good"));
  }
}

TEST(BatchSearch, ClaimsOnlyWhatItRanAndNeverWorksMoreThanAWholeRun) {
  RandomGenerator random(RandomKey(1));
  for (int round = 0; round < 2000; ++round) {
    const Recipe recipe{.samples = int64_t{1000} << random.below(20),
                        .expected = 256 + random.below(2000),
                        .limit = int64_t{64} << random.below(14),
                        .remedied = int64_t{64} << random.below(14),
                        .trials_in_budget = static_cast<size_t>(random.below(20))};
    const ProbeResult result = recipe.probe();
    const auto has_trial = [&](std::optional<int64_t> batch, const std::string& remedy, bool keeps_up) {
      return std::ranges::any_of(result.trials, [&](const ProbeResult::Trial& trial) {
        return trial.batch == batch && trial.remedy == remedy && trial.keeps_up == keeps_up;
      });
    };
    ASSERT_LE(result.work, 1) << round;
    ASSERT_TRUE(!result.max_batch || has_trial(result.max_batch, "", true)) << round;
    ASSERT_TRUE(!result.stopped_looking.empty() || has_trial(2 * result.max_batch.value_or(0), "", false))
        << round;
    ASSERT_TRUE(result.remedy.empty() ? result.remedied_max_batch == result.max_batch
                                      : has_trial(result.remedied_max_batch, "good", true))
        << round;
  }
}

TEST(BatchSearch, LeavesThePresentLimitOnlyIfNothingBelowItFellBehind) {
  // The first three trials are at the reference batch, and the fourth is at 512.
  ProbeResult kept = Recipe{.limit = 4096, .trials_in_budget = 4}.probe();
  kept.present_max_batch = 600;
  EXPECT_TRUE(has_words(kept.advice_text(), "no reason to change"));
  EXPECT_TRUE(kept.settings(/*remedied=*/true).empty());

  ProbeResult lowered = Recipe{.limit = 128, .trials_in_budget = 4}.probe();
  lowered.present_max_batch = 600;
  EXPECT_TRUE(has_words(lowered.advice_text(), "max_batch = 64"));
}

TEST(BatchSearch, KeepsTheLimitThatItFoundIfARemedyCannotBeTried) {
  const ProbeResult result = Recipe{.remedied = 4096, .trials_in_budget = 5}.probe();
  EXPECT_EQ(result.remedied_max_batch, 512);
  EXPECT_TRUE(has_words(result.advice_text(), "could not try every remedy, since the budget ran out"));
}

TEST(BatchSearch, GivesNoLimitIfSeedsDifferMoreThanDataHelps) {
  const ProbeResult result = Recipe{.seed_spread = 5}.probe();
  EXPECT_EQ(result.max_batch, std::nullopt);
  EXPECT_TRUE(has_words(result.advice_text(), "cannot tell batches apart"));
}

}  // namespace
}  // namespace dtrain::preflight
