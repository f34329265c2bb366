#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "dtrain/sampling/edges.hpp"

/// How many samples an epoch takes from a dataset that has a weight. Every epoch takes as many.
namespace dtrain::sampling {

/// Returns `samples` × `weight`, rounded up, so that 1 / `weight` epochs reach every sample.
int64_t uses_per_epoch(int64_t samples, double weight);

/// Divides an epoch's uses of a dataset among groups of its samples, whose sizes are `counts`, in ascending
/// order of length. A group's fraction of a use goes to the next group. So the result for merged groups is
/// the sum of their results, and the buckets' edges can be chosen afterwards.
std::vector<int64_t> uses_by_length(std::span<const int64_t> counts, double weight);

/// Adds an epoch's uses of a dataset to `uses`. A length that has samples is entered even if it gets no use.
void add_uses(const LengthHistogram& samples, double weight, LengthHistogram& uses);

/// Returns `value` × `part` / `whole`, rounded down, with no overflow; or 0 if `whole` is 0.
int64_t scale_by_ratio(int64_t value, int64_t part, int64_t whole);

}  // namespace dtrain::sampling
