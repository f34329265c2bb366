#pragma once

#include <array>
#include <string_view>

namespace dtrain::metrics {

/// chrF's statistics, which can be summed over sentences. For each n from 1 to 6 it has three counts of
/// character n-grams: the output's, the reference's, and those that match.
using ChrfCounts = std::array<double, 18>;

/// Case counts, and white space does not.
ChrfCounts chrf_counts(std::string_view output, std::string_view reference);

/// Returns chrF2 (Popović 2015) from 0 to 100, as sacreBLEU computes it by default.
double chrf(const ChrfCounts& counts);

}  // namespace dtrain::metrics
