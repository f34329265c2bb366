#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <numeric>
#include <span>

namespace dtrain {

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t value, int64_t multiple) { return ceil_div(value, multiple) * multiple; }

inline int64_t product(std::span<const int64_t> values) {
  return std::accumulate(values.begin(), values.end(), int64_t{1}, std::multiplies<>());
}

inline int64_t sum(std::span<const int64_t> values) {
  return std::accumulate(values.begin(), values.end(), int64_t{0});
}

/// The half-open range [begin, end).
struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  [[nodiscard]] constexpr int64_t size() const { return end - begin; }
  [[nodiscard]] constexpr Range moved_by(int64_t offset) const {
    return {.begin = begin + offset, .end = end + offset};
  }
  /// The part of this range that lies in `other`, which may be empty.
  [[nodiscard]] constexpr Range within(Range other) const {
    return {.begin = std::clamp(begin, other.begin, other.end),
            .end = std::clamp(end, other.begin, other.end)};
  }
};

/// Splits [0, total) into `parts` ranges whose sizes differ by at most one, and returns number `part`.
constexpr Range split_range(int64_t total, int64_t part, int64_t parts) {
  return {.begin = total * part / parts, .end = total * (part + 1) / parts};
}

}  // namespace dtrain
