#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "dtrain/sampling/edges.hpp"

namespace dtrain::sampling {

/// Buckets are too many ("starved") if the mean batch fills less than this share of the batch budget.
constexpr double kMinBatchFill = 0.85;

/// Groups samples into ranges of length, and says how many samples of each range fit in a lane's batch.
class Buckets {
 public:
  /// `edges` has the longest length of each bucket, in ascending order.
  Buckets(std::vector<int64_t> edges, const BatchConfig& batch);

  [[nodiscard]] int64_t size() const { return std::ssize(edges_); }
  [[nodiscard]] const std::vector<int64_t>& edges() const { return edges_; }
  [[nodiscard]] int64_t capacity(int64_t bucket) const { return capacities_.at(bucket); }
  [[nodiscard]] int64_t bucket_of(int64_t length) const;
  /// Whether the lanes share a global batch that is less than all their capacities.
  [[nodiscard]] bool is_shared() const { return !shared_capacities_.empty(); }

  [[nodiscard]] std::vector<int64_t> count_samples(const LengthHistogram& histogram) const;
  /// Returns how many steps of an epoch each bucket takes, given its number of samples in `counts`.
  [[nodiscard]] std::vector<int64_t> steps_per_epoch(std::span<const int64_t> counts, int64_t lanes) const;
  /// Returns the share of the batch budget that the mean batch uses.
  [[nodiscard]] double fill(std::span<const int64_t> counts, int64_t lanes) const;
  /// Returns the share of tokens that would be padding if each sample were padded to its bucket's edge.
  [[nodiscard]] double padding(const LengthHistogram& histogram) const;

 private:
  /// The most samples of a bucket that all lanes together take in a step.
  [[nodiscard]] int64_t step_capacity(int64_t bucket, int64_t lanes) const;

  std::vector<int64_t> edges_;
  std::vector<int64_t> capacities_;
  std::vector<int64_t> shared_capacities_;
};

/// Makes the buckets that bucket.edges and bucket.count ask for. With no count, it takes the fewest buckets
/// that leave little padding, but never so many that batches are less full than kMinBatchFill.
Buckets choose_buckets(const LengthHistogram& histogram, const BatchConfig& batch, const BucketConfig& config,
                       int64_t lanes);

/// Groups samples into evaluation batches, shortest first and as full as the budget allows. Returns indices
/// into `lengths`. A sample that is longer than the whole budget gets a batch to itself.
std::vector<std::vector<int64_t>> batches_by_length(std::span<const int64_t> lengths,
                                                    const BatchConfig& batch);

}  // namespace dtrain::sampling
