#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace dtrain::convert {

/// Splits `samples` into shards whose sizes differ by at most one, both in total and within each stratum.
/// `strata` gives each sample's class or length. Each shard lists its samples in ascending order.
std::vector<std::vector<int64_t>> stratified_shards(std::vector<int64_t> samples,
                                                    std::span<const int64_t> strata, int64_t shards);

/// Picks `fraction` of each class for validation, with a sample in each split if the class has two different
/// ones. The choice depends only on the samples' hashes in `contents`, so duplicates stay in one split.
std::vector<bool> hold_out_by_class(std::span<const int64_t> classes, std::span<const uint64_t> contents,
                                    double fraction);

}  // namespace dtrain::convert
