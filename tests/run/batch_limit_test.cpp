#include "dtrain/run/batch_limit.hpp"

#include "dtrain/core/error.hpp"
#include "dtrain/core/random.hpp"
#include "support.hpp"

namespace dtrain::run {
namespace {

TEST(BatchLimit, AutoLeavesEnoughStepsWithinFourToThirtyTwoTimesTheReference) {
  const auto limit = [](Duration length, bool is_like_sgd) {
    return auto_max_batch({.size = 64}, length, 64, is_like_sgd, {{1, 60000}});
  };
  EXPECT_EQ(limit(Duration::epochs(8), true), 480);
  EXPECT_EQ(limit(Duration::epochs(34), false), 600);
  EXPECT_EQ(limit(Duration::steps(10000), true), 640);
  EXPECT_EQ(limit(Duration::epochs(1), true), 4 * 64);
  EXPECT_EQ(limit(Duration::epochs(1000), true), 32 * 64);
  EXPECT_EQ(auto_max_batch({.tokens = 100}, Duration::epochs(10), 100, true, {{10, 5000}, {20, 1000}}), 700);
}

TEST(BatchLimit, TakesExactlyTheLanesThatItsRefusalNames) {
  RandomGenerator random(RandomKey(5));
  for (int round = 0; round < 500; ++round) {
    const int64_t longest = 1 + random.below(30);
    const bool has_norm = random.below(2) == 0;
    sampling::BatchConfig batch{.tokens = longest * (16 + random.below(20))};
    const int64_t stated = batch.budget() * (1 + random.below(8));
    const BatchLimit limit{.batch = stated, .is_auto = random.below(2) == 0, .ranks_per_node = 4};
    const auto fit = [&](int64_t lanes) {
      batch.lanes = lanes;
      return fit_to_lanes(limit, batch, longest, [&] { return has_norm; });
    };
    const int64_t most = std::max(fit(1 + (stated / batch.budget())).most_lanes, int64_t{1});
    const BatchLimit fullest = fit(most);
    ASSERT_GE(fullest.batch, most * longest * (has_norm ? 8 : 1)) << round;
    ASSERT_GE(fullest.batch, stated) << round;
    ASSERT_LE(fullest.batch, limit.is_auto ? stated * 5 / 4 : stated) << round;
    ASSERT_EQ(fullest.most_nodes, most / 4) << round;
    ASSERT_THROW(fit(most + 1), InputError) << round;
  }
}

}  // namespace
}  // namespace dtrain::run
