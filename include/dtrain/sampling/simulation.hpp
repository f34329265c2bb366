#pragma once

#include <cstdint>
#include <span>

#include "dtrain/sampling/sampler.hpp"

namespace dtrain::sampling {

/// Statistics of the first epoch's batches, found by running the sampler alone. `dtrain plan` shows them.
struct EpochSimulation {
  /// The share of the batches' tokens or frames that are padding.
  double padding = 0;
  /// The share of the ranks' compute time that is spent waiting for the rank with the most work.
  double waiting = 0;
  /// The share of the steps in which all lanes draw the same bucket.
  double same_bucket = 1;
  /// The mean number of tokens or frames that a rank gets in a step, padding included.
  double padded_tokens = 0;

  /// `options` must cover all lanes, which are split among `ranks`. `lengths` has every sample's length, by
  /// dataset position. `padded` gives a batch's padded length T, and its work is samples × `batch.cost`(T).
  static EpochSimulation run(const BucketIndex& index, const Buckets& buckets,
                             const Sampler::Options& options, int64_t ranks, std::span<const int32_t> lengths,
                             const BatchConfig& batch,
                             const std::function<int64_t(int64_t longest, int64_t bucket)>& padded);
};

}  // namespace dtrain::sampling
