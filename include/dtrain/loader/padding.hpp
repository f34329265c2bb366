#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "dtrain/core/arithmetic.hpp"

namespace dtrain::loader {

/// Rounds `length` up so that batches have few distinct shapes: to a multiple of 8, and past 128 to one of
/// eight values in each doubling. The result is capped at `limit`, but is never below `length`.
constexpr int64_t fixed_length(int64_t length, int64_t limit) {
  const auto step =
      std::max<int64_t>(8, static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(length)) / 8));
  return std::max(length, std::min(round_up(length, step), limit));
}

}  // namespace dtrain::loader
