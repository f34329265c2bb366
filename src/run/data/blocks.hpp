#pragma once

#include <vector>

#include "dtrain/core/arithmetic.hpp"

namespace dtrain::run {

/// Chooses the samples to read of a field that has `bytes` in all, as ranges of positions in ascending order.
/// A field of at most `budget` bytes is read whole. Of a larger one, a block is read from a random place in
/// each of up to 256 equal parts. The choice depends on nothing but the arguments.
std::vector<Range> blocks_to_read(int64_t samples, int64_t bytes, int64_t budget);

}  // namespace dtrain::run
