#include "dtrain/sampling/weights.hpp"

#include <cmath>

#include "dtrain/core/arithmetic.hpp"

namespace dtrain::sampling {

int64_t uses_per_epoch(int64_t samples, double weight) {
  // In binary, 30 × 0.1 is a little more than 3.
  constexpr double kRoundingError = 1e-14;
  return static_cast<int64_t>(std::ceil(static_cast<double>(samples) * weight * (1 - kRoundingError)));
}

std::vector<int64_t> uses_by_length(std::span<const int64_t> counts, double weight) {
  const int64_t samples = sum(counts);
  const int64_t total = uses_per_epoch(samples, weight);
  std::vector<int64_t> uses;
  int64_t shorter = 0;
  for (const int64_t count : counts) {
    uses.push_back(scale_by_ratio(shorter + count, total, samples) - scale_by_ratio(shorter, total, samples));
    shorter += count;
  }
  return uses;
}

void add_uses(const LengthHistogram& samples, double weight, LengthHistogram& uses) {
  std::vector<int64_t> counts;
  for (const auto& [length, count] : samples) counts.push_back(count);
  counts = uses_by_length(counts, weight);
  for (size_t i = 0; const auto& entry : samples) uses[entry.first] += counts[i++];
}

int64_t scale_by_ratio(int64_t value, int64_t part, int64_t whole) {
  __extension__ using Wide = __int128;
  return whole == 0 ? 0 : static_cast<int64_t>(static_cast<Wide>(value) * part / whole);
}

}  // namespace dtrain::sampling
