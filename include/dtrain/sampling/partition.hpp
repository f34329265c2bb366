#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "dtrain/core/arithmetic.hpp"
#include "dtrain/core/random.hpp"

namespace dtrain::sampling {

/// One of the datasets that a run trains on. Its shards reach up to the next one's first.
struct WeightedDataset {
  int64_t first_shard = 0;
  /// Whether every shard is a random sample of the dataset, so that shuffling within shards is enough.
  /// Otherwise shards may be sorted by class, and samples are shuffled across all shards.
  bool mixed = false;
  /// How often each sample is used in an epoch, on average.
  double weight = 1;
};

/// Says which length bucket each sample of the training set is in. Every rank holds the same index.
struct BucketIndex {
  /// The bucket number of a sample that is excluded from training.
  static constexpr int16_t kExcluded = -1;

  /// counts[shard][bucket] is the number of that shard's samples in that bucket.
  std::vector<std::vector<int64_t>> counts;
  /// The number of excluded samples in each shard. The list may be empty if no sample is excluded.
  std::vector<int64_t> excluded;
  std::vector<WeightedDataset> datasets = std::vector<WeightedDataset>(1);
  /// Returns the bucket of each sample in a shard. It is called only for shards that this rank's lanes read.
  std::function<std::vector<int16_t>(int64_t shard)> buckets_of;

  [[nodiscard]] Range shards_of(size_t dataset) const;
  /// The number of samples in a shard, and in all shards, with those that are excluded.
  [[nodiscard]] int64_t size_of(int64_t shard) const;
  [[nodiscard]] int64_t size() const;
  /// Returns how many uses of samples an epoch has in each bucket: from one dataset, and from all.
  [[nodiscard]] std::vector<int64_t> uses_of(size_t dataset) const;
  [[nodiscard]] std::vector<int64_t> totals() const;
};

/// The samples that one lane gets in an epoch: for each bucket, the numbers of their uses, in order. A
/// sample's first use in an epoch is numbered by its position, and each further use adds `BucketIndex::size`.
using LaneIndices = std::vector<std::vector<int64_t>>;

/// One division of an epoch's samples among the lanes. If a run resumes in mid-epoch with another batch, its
/// partition is closed, and a new one divides the unused samples. Checkpoints store these fields by name.
struct EpochPartition {
  int64_t seed = 0;
  int64_t lanes = 1;
  /// Set when the partition is closed: the steps it lasted, and the samples used, as cursors[lane][bucket].
  int64_t steps = 0;
  std::vector<std::vector<int64_t>> cursors;
};

RandomKey epoch_key(int64_t seed, int64_t epoch);

/// Subtracts the samples that the `closed` partitions used from each bucket's count in `totals`.
std::vector<int64_t> remaining_after(std::span<const EpochPartition> closed, std::vector<int64_t> totals);

/// Returns the samples of the `wanted` lanes under the last of an epoch's `partitions`. Each use that is
/// still to come goes to exactly one lane, and within a bucket the lanes' counts differ by at most one. Every
/// lane gets its share of each dataset.
std::vector<LaneIndices> partition_epoch(const BucketIndex& index, int64_t epoch,
                                         std::span<const EpochPartition> partitions, Range wanted);

}  // namespace dtrain::sampling
