#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace dtrain {

/// Splits `samples` into shards that differ by at most one sample, in all and in each stratum.
/// `strata` is indexed by sample. Each shard's samples rise.
std::vector<std::vector<int64_t>> mix(std::vector<int64_t> samples, std::span<const int64_t> strata,
                                      int64_t shards);

/// Picks `fraction` of each class for validation, and at least one sample for each side where there are two.
/// `contents` are digests of the samples: they alone decide, and equal samples stay on one side.
std::vector<bool> hold_out_by_class(std::span<const int64_t> classes, std::span<const uint64_t> contents,
                                    double fraction);

}  // namespace dtrain
