#include "stratify.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <unordered_map>
#include <utility>

#include "dtrain/core/arithmetic.hpp"
#include "dtrain/core/random.hpp"

namespace dtrain::convert {

std::vector<std::vector<int64_t>> stratified_shards(std::vector<int64_t> samples,
                                                    std::span<const int64_t> strata, int64_t shards) {
  // Each stratum is assigned round-robin, starting at the shard where the previous stratum ended.
  std::map<int64_t, int64_t> next_slot;
  for (const int64_t sample : samples) ++next_slot[strata[sample]];
  int64_t assigned = 0;
  for (auto& [stratum, slot] : next_slot) assigned += std::exchange(slot, assigned);
  // The shuffle keeps a pattern in the source, such as alternating speakers, from lining up with shards.
  RandomGenerator(RandomKey().with("mixing")).shuffle(std::span(samples));
  std::vector<int32_t> shard_of(strata.size(), -1);
  for (const int64_t sample : samples) {
    shard_of[sample] = static_cast<int32_t>(next_slot[strata[sample]]++ % shards);
  }
  std::vector<int64_t>().swap(samples);

  std::vector<std::vector<int64_t>> mixed(shards);
  for (std::vector<int64_t>& shard : mixed) shard.reserve(ceil_div(assigned, shards));
  for (int64_t sample = 0; sample < std::ssize(shard_of); ++sample) {
    if (shard_of[sample] >= 0) mixed[shard_of[sample]].push_back(sample);
  }
  return mixed;
}

std::vector<bool> hold_out_by_class(std::span<const int64_t> classes, std::span<const uint64_t> contents,
                                    double fraction) {
  std::vector<bool> held_out(classes.size());
  if (fraction <= 0) return held_out;
  std::map<int64_t, std::vector<uint64_t>> members;
  for (size_t i = 0; i < classes.size(); ++i) members[classes[i]].push_back(contents[i]);

  std::unordered_map<uint64_t, bool> is_held;
  for (auto& [label, digests] : members) {
    std::ranges::sort(digests);
    const int64_t wanted = std::max<int64_t>(std::llround(fraction * static_cast<double>(digests.size())), 1);
    // A sample that also occurs in an earlier class keeps the split that it was given there.
    int64_t held = std::ranges::count_if(
        digests, [&](uint64_t digest) { return is_held.contains(digest) && is_held[digest]; });
    for (auto next = digests.begin(); next != digests.end();) {
      const auto end = std::upper_bound(next, digests.end(), *next);
      const bool fits = held < wanted && held + (end - next) < std::ssize(digests);
      if (is_held.try_emplace(*next, fits).second && fits) held += end - next;
      next = end;
    }
  }
  for (size_t i = 0; i < contents.size(); ++i) held_out[i] = is_held[contents[i]];
  return held_out;
}

}  // namespace dtrain::convert
