#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "dtrain/sampling/config.hpp"

namespace dtrain {

/// Samples by length.
using Histogram = std::map<int64_t, int64_t>;

/// Below this mean fill of the batch budget, buckets count as starved.
constexpr double kStarvedFill = 0.85;

/// Ranges of length, and how many samples of each a lane's batch may hold.
class Buckets {
 public:
  /// `edges` are the longest lengths of each bucket, rising. None may exceed batch.tokens.
  Buckets(std::vector<int64_t> edges, const BatchConfig& batch);

  [[nodiscard]] int64_t size() const { return std::ssize(edges_); }
  [[nodiscard]] const std::vector<int64_t>& edges() const { return edges_; }
  [[nodiscard]] int64_t capacity(int64_t bucket) const { return capacities_.at(bucket); }
  [[nodiscard]] int64_t of(int64_t length) const;

  /// The samples in each bucket.
  [[nodiscard]] std::vector<int64_t> count(const Histogram& histogram) const;
  /// The steps that each bucket takes in an epoch.
  [[nodiscard]] std::vector<int64_t> steps(std::span<const int64_t> counts, int64_t lanes) const;
  /// The share of the batch budget that the mean batch uses.
  [[nodiscard]] double fill(std::span<const int64_t> counts, int64_t lanes) const;
  /// The share of tokens that would be padding, were each sample padded to its bucket's edge.
  [[nodiscard]] double padding(const Histogram& histogram) const;

 private:
  std::vector<int64_t> edges_;
  std::vector<int64_t> capacities_;
};

/// For each count of buckets from 1 to `most`, the edges that need the least padding. The list is
/// shorter if there are fewer lengths than that.
std::vector<std::vector<int64_t>> best_edges(const Histogram& histogram, int64_t most);

/// The best edges for bucket.count. By default: the fewest buckets that leave little padding, but not
/// so many that they starve.
Buckets choose_buckets(const Histogram& histogram, const BatchConfig& batch, const BucketConfig& config,
                       int64_t lanes);

}  // namespace dtrain
