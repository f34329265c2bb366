#pragma once

#include "dtrain/sampling/partition.hpp"

namespace dtrain::sampling {

/// Which samples of one dataset an epoch uses, how often, and in which bucket.
///
/// The dataset's N samples stand in a line: by bucket, then by shard, then in a seeded order that is the same
/// in every epoch. With M uses in an epoch and f(x) = floor(x M / N), the sample in place p has
/// f(p + e + 1) - f(p + e) uses in epoch e. That sums to M over the places, and over any E epochs in a row to
/// E M / N, rounded one way or the other.
///
/// The uses of the first few buckets together thus vary by one between epochs. The lesser number is fixed as
/// theirs, and a use beyond it goes to a longer bucket, where the sample is merely padded more. So each
/// bucket has the same number of uses, and of steps, in every epoch.
class EpochUses {
 public:
  /// A use with its bucket beside it, since looking buckets up in shuffled order would miss the CPU cache.
  struct Entry {
    int64_t number : 48;
    int64_t bucket : 16;
  };

  /// `index` must outlive this object.
  EpochUses(const BucketIndex& index, size_t dataset, int64_t seed, int64_t epoch);

  /// The number of uses in each bucket, of the samples in some of the dataset's shards.
  [[nodiscard]] std::vector<int64_t> counts(Range shards) const;
  /// Lists those uses. With a weight of 1, the list also has the samples that are excluded.
  [[nodiscard]] std::vector<Entry> list(Range shards) const;

 private:
  [[nodiscard]] int64_t uses_before(int64_t place) const;
  [[nodiscard]] int64_t bucket_of_use(int64_t use) const;
  [[nodiscard]] std::vector<int16_t> buckets_in(int64_t shard) const;
  void add_weighted(int64_t shard, std::vector<Entry>& entries) const;

  const BucketIndex& index_;
  Range shards_;
  RandomKey order_;
  int64_t epoch_;
  int64_t samples_ = 0;
  int64_t uses_ = 0;
  /// The position of each shard's first sample, and at the end the number of samples in all datasets.
  std::vector<int64_t> starts_;
  /// first_places_[shard - shards_.begin][bucket] is where that shard's samples of that bucket begin.
  std::vector<std::vector<int64_t>> first_places_;
  /// For each bucket, the number of uses in it and in the shorter buckets.
  std::vector<int64_t> bucket_ends_;
};

}  // namespace dtrain::sampling
