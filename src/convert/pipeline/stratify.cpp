#include "stratify.hpp"

#include <map>
#include <utility>

#include "dtrain/core/arithmetic.hpp"
#include "dtrain/core/random.hpp"

namespace dtrain {

std::vector<std::vector<int64_t>> mix(std::vector<int64_t> samples, std::span<const int64_t> strata,
                                      int64_t shards) {
  // Each stratum is dealt round, from the shard where the one before it ended.
  std::map<int64_t, int64_t> turns;
  for (const int64_t sample : samples) ++turns[strata[sample]];
  int64_t dealt = 0;
  for (auto& [stratum, turn] : turns) dealt += std::exchange(turn, dealt);
  // The shuffle keeps a pattern in the source, such as alternating speakers, from lining up with shards.
  Generator(RandomKey().with("mixing")).shuffle(std::span(samples));
  std::vector<int32_t> shard_of(strata.size(), -1);
  for (const int64_t sample : samples) {
    shard_of[sample] = static_cast<int32_t>(turns[strata[sample]]++ % shards);
  }
  std::vector<int64_t>().swap(samples);

  std::vector<std::vector<int64_t>> mixed(shards);
  for (std::vector<int64_t>& shard : mixed) shard.reserve(ceil_div(dealt, shards));
  for (int64_t sample = 0; sample < std::ssize(shard_of); ++sample) {
    if (shard_of[sample] >= 0) mixed[shard_of[sample]].push_back(sample);
  }
  return mixed;
}

}  // namespace dtrain
