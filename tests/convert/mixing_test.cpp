#include <algorithm>
#include <numeric>

#include "convert/pipeline/stratify.hpp"
#include "dtrain/core/random.hpp"
#include "support.hpp"

namespace dtrain::convert {
namespace {

TEST(Mixing, EveryShardGetsItsShareOfEveryStratum) {
  RandomGenerator random(RandomKey(4));
  for (int round = 0; round < 100; ++round) {
    const int64_t shards = 1 + random.below(9);
    std::vector<int64_t> strata(random.below(300));
    for (int64_t& stratum : strata) stratum = random.below(1 + random.below(6));
    std::ranges::sort(strata);
    std::vector<int64_t> samples(strata.size());
    std::iota(samples.begin(), samples.end(), 0);

    std::vector<int64_t> all;
    for (const std::vector<int64_t>& shard : stratified_shards(samples, strata, shards)) {
      all.insert(all.end(), shard.begin(), shard.end());
      for (int64_t stratum = 0; stratum < 6; ++stratum) {
        const int64_t here =
            std::ranges::count(shard, stratum, [&](int64_t sample) { return strata[sample]; });
        EXPECT_LT(std::abs((here * shards) - std::ranges::count(strata, stratum)), shards);
      }
    }
    std::ranges::sort(all);
    EXPECT_EQ(all, samples);
  }
}

}  // namespace
}  // namespace dtrain::convert
