#include "sampling/epoch_uses.hpp"

#include "dtrain/sampling/weights.hpp"

namespace dtrain::sampling {

EpochUses::EpochUses(const BucketIndex& index, size_t dataset, int64_t seed, int64_t epoch)
    : index_(index),
      shards_(index.shards_of(dataset)),
      order_(RandomKey(seed).with("weights")),
      epoch_(epoch),
      starts_{0},
      bucket_ends_(index.uses_of(dataset)) {
  for (int64_t shard = 0; shard < std::ssize(index.counts); ++shard) {
    starts_.push_back(starts_.back() + index.size_of(shard));
  }
  first_places_.resize(shards_.size());
  for (size_t b = 0; b < bucket_ends_.size(); ++b) {
    for (int64_t shard = shards_.begin; shard < shards_.end; ++shard) {
      first_places_[shard - shards_.begin].push_back(samples_);
      samples_ += index.counts[shard][b];
    }
  }
  std::partial_sum(bucket_ends_.begin(), bucket_ends_.end(), bucket_ends_.begin());
  uses_ = bucket_ends_.back();
}

std::vector<int64_t> EpochUses::counts(Range shards) const {
  std::vector<int64_t> counts(bucket_ends_.size());
  for (int64_t shard = shards.begin; shard < shards.end; ++shard) {
    for (size_t b = 0; b < counts.size(); ++b) {
      const int64_t first = first_places_[shard - shards_.begin][b];
      const Range uses{.begin = uses_before(first), .end = uses_before(first + index_.counts[shard][b])};
      if (uses.size() == 0) continue;
      // Only the last use can lie beyond the bucket.
      counts[b] += uses.size() - 1;
      ++counts[bucket_of_use(uses.end - 1)];
    }
  }
  return counts;
}

std::vector<EpochUses::Entry> EpochUses::list(Range shards) const {
  std::vector<Entry> entries;
  entries.reserve(uses_ == samples_ ? starts_[shards.end] - starts_[shards.begin] : sum(counts(shards)));
  for (int64_t shard = shards.begin; shard < shards.end; ++shard) {
    if (uses_ != samples_) {
      add_weighted(shard, entries);
      continue;
    }
    for (int64_t position = starts_[shard]; const int16_t bucket : buckets_in(shard)) {
      entries.push_back({.number = position++, .bucket = bucket});
    }
  }
  return entries;
}

int64_t EpochUses::uses_before(int64_t place) const {
  return scale_by_ratio(place + epoch_, uses_, samples_) - scale_by_ratio(epoch_, uses_, samples_);
}

int64_t EpochUses::bucket_of_use(int64_t use) const {
  return std::ranges::upper_bound(bucket_ends_, use) - bucket_ends_.begin();
}

std::vector<int16_t> EpochUses::buckets_in(int64_t shard) const {
  const int64_t size = index_.size_of(shard);
  return index_.counts[shard][0] == size ? std::vector<int16_t>(size) : index_.buckets_of(shard);
}

void EpochUses::add_weighted(int64_t shard, std::vector<Entry>& entries) const {
  LaneIndices by_bucket(bucket_ends_.size());
  for (int64_t position = starts_[shard]; const int16_t bucket : buckets_in(shard)) {
    if (bucket != BucketIndex::kExcluded) by_bucket[bucket].push_back(position);
    ++position;
  }
  for (int64_t b = 0; b < std::ssize(by_bucket); ++b) {
    // In their stored order, every tenth sample might have the same class.
    RandomGenerator(order_.with(shard).with(b)).shuffle(std::span(by_bucket[b]));
    int64_t place = first_places_[shard - shards_.begin][b];
    int64_t use = uses_before(place);
    for (int64_t number : by_bucket[b]) {
      for (const int64_t end = uses_before(++place); use < end; ++use, number += starts_.back()) {
        entries.push_back({.number = number, .bucket = use < bucket_ends_[b] ? b : bucket_of_use(use)});
      }
    }
  }
}

}  // namespace dtrain::sampling
