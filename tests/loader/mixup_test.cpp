#include "dtrain/loader/mixup.hpp"

#include "support.hpp"

namespace dtrain::loader {
namespace {

TEST(Mixup, SharesHaveTheMeanAndVarianceOfBeta) {
  constexpr int kDraws = 10000;
  for (const double alpha : {1e-4, 0.2, 1.0, 4.0}) {
    double sum = 0;
    double squares = 0;
    for (int64_t i = 0; i < kDraws; ++i) {
      const double share = mixup_lambda(alpha, RandomKey(1).with(i));
      ASSERT_TRUE(share >= 0 && share <= 1) << share;
      sum += share;
      squares += (share - 0.5) * (share - 0.5);
    }
    EXPECT_NEAR(sum / kDraws, 0.5, 0.02) << alpha;
    EXPECT_NEAR(squares / kDraws, 1 / (4 * ((2 * alpha) + 1)), 0.004) << alpha;
  }
}

}  // namespace
}  // namespace dtrain::loader
