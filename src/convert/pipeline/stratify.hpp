#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace dtrain {

/// Splits `samples` into shards that differ by at most one sample, in all and in each stratum.
/// `strata` is indexed by sample. Each shard's samples rise.
std::vector<std::vector<int64_t>> mix(std::vector<int64_t> samples, std::span<const int64_t> strata,
                                      int64_t shards);

}  // namespace dtrain
