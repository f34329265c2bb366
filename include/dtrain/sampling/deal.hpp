#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "dtrain/core/arithmetic.hpp"
#include "dtrain/core/random.hpp"

namespace dtrain {

/// What dealing needs to know of a dataset. Every rank holds the same one.
struct Deck {
  /// The samples of each shard in each bucket.
  std::vector<std::vector<int64_t>> counts;
  /// Whether every shard is a fair sample of the whole. If not, shards may be sorted by class, so
  /// samples are shuffled across all of them.
  bool mixed = false;
  /// The bucket of each sample of a shard. Called only for the shards that the lanes in hand touch.
  std::function<std::vector<uint8_t>(int64_t shard)> buckets_of;

  /// The samples in each bucket.
  [[nodiscard]] std::vector<int64_t> totals() const;
};

/// One lane's samples for an epoch: for each bucket, positions in the order of use.
using Hand = std::vector<std::vector<int64_t>>;

/// Deals an epoch to `lanes` lanes, and returns the hands of those in `wanted`. Each sample goes to one
/// lane, and in each bucket hands differ by at most one sample.
std::vector<Hand> deal(const Deck& deck, RandomKey epoch, int64_t lanes, Range wanted);

}  // namespace dtrain
