#include "run/data/blocks.hpp"

#include "dtrain/core/random.hpp"
#include "run/data/fingerprint.hpp"
#include "support.hpp"

namespace dtrain::run {
namespace {

TEST(Blocks, ASmallFieldIsReadWholeAndALargeOneWithinTheBudgetFromEndToEnd) {
  constexpr int64_t kBudget = 64 << 20;
  RandomGenerator random(RandomKey(1));
  for (int round = 0; round < 300; ++round) {
    const int64_t samples = 1 + random.below(int64_t{1} << random.below(33));
    const int64_t each = 1 + random.below(int64_t{1} << random.below(24));
    const std::vector<Range> blocks = blocks_to_read(samples, samples * each, kBudget);
    int64_t read = 0;
    int64_t end = 0;
    int64_t widest_gap = 0;
    for (const Range block : blocks) {
      ASSERT_TRUE(block.begin >= end && block.size() > 0 && block.end <= samples);
      widest_gap = std::max(widest_gap, block.begin - std::exchange(end, block.end));
      read += block.size();
    }
    ASSERT_EQ(read == samples, samples * each <= kBudget);
    ASSERT_LE(read * each, kBudget);
    ASSERT_LE(std::max(widest_gap, samples - end), 2 * ceil_div(samples, std::ssize(blocks)));
  }
}

TEST(Fingerprint, OneFromBeforeContentsWereHashedStillMatches) {
  EXPECT_TRUE(is_same_data("3 samples, digest a", "3 samples, digest a, contents b"));
  EXPECT_FALSE(is_same_data("3 samples, digest c", "3 samples, digest a, contents b"));
  EXPECT_FALSE(is_same_data("3 samples, digest a, contents c", "3 samples, digest a, contents b"));
}

}  // namespace
}  // namespace dtrain::run
