#include "dtrain/convert/mixing.hpp"

#include <algorithm>

#include "dtrain/core/random.hpp"

namespace dtrain {

std::vector<std::vector<int64_t>> mix(std::span<const int64_t> samples, std::span<const int64_t> strata,
                                      int64_t shards) {
  std::vector<int64_t> order(samples.begin(), samples.end());
  // The shuffle keeps a pattern in the source, such as alternating speakers, from lining up with shards.
  Generator(RandomKey().with("mixing")).shuffle(std::span(order));
  std::ranges::stable_sort(order, {}, [&](int64_t sample) { return strata[sample]; });
  std::vector<std::vector<int64_t>> mixed(shards);
  for (size_t i = 0; i < order.size(); ++i) mixed[i % shards].push_back(order[i]);
  for (std::vector<int64_t>& shard : mixed) std::ranges::sort(shard);
  return mixed;
}

}  // namespace dtrain
