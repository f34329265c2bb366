#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "dtrain/sampling/config.hpp"

/// Rules that choose bucket edges. Each returns ascending lengths that end with the longest sample's.
namespace dtrain::sampling {

/// Maps each length to the number of samples that have it.
using LengthHistogram = std::map<int64_t, int64_t>;

/// For each number of buckets from 1 to `max_count`, returns the edges that minimise the padded cost under
/// `batch`. The list is shorter than `max_count` if there are fewer distinct lengths.
std::vector<std::vector<int64_t>> optimal_edges(const LengthHistogram& histogram, int64_t max_count,
                                                const BatchConfig& batch = {});

/// Returns up to `count` edges in geometric progression, each rounded down to a length that occurs.
std::vector<int64_t> exponential_edges(const LengthHistogram& histogram, int64_t count);
/// Returns up to `count` edges that put about as many samples in each bucket. No bucket is empty.
std::vector<int64_t> quantile_edges(const LengthHistogram& histogram, int64_t count);

/// Adapts the edges that a user listed to the data: the longest sample's length replaces any beyond it.
std::vector<int64_t> fit_edges_to_data(const LengthHistogram& histogram, std::vector<int64_t> given);

}  // namespace dtrain::sampling
