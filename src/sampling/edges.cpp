#include "dtrain/sampling/edges.hpp"

#include <cmath>

#include "dtrain/core/arithmetic.hpp"

namespace dtrain::sampling {

std::vector<std::vector<int64_t>> optimal_edges(const LengthHistogram& histogram, int64_t max_count,
                                                const BatchConfig& batch) {
  // The search is quadratic, so beyond this many distinct lengths only every n-th is a candidate for an edge.
  constexpr int64_t kMaxCandidates = 1024;
  const int64_t stride = ceil_div(std::ssize(histogram), kMaxCandidates);
  std::vector<int64_t> candidates;
  // below[i] is the number of samples no longer than candidates[i - 1].
  std::vector<double> below = {0};
  double seen = 0;
  for (int64_t left = std::ssize(histogram); const auto& [length, count] : histogram) {
    seen += static_cast<double>(count);
    if (--left % stride != 0) continue;
    candidates.push_back(length);
    below.push_back(seen);
  }
  const size_t n = candidates.size();
  // Dynamic programming: cost[j] is the least cost of covering the first j candidates with the buckets so
  // far, and start[b][j] is the candidate at which the last bucket begins when there are b + 1 buckets.
  std::vector<double> cost(n + 1, std::numeric_limits<double>::infinity());
  cost[0] = 0;
  std::vector<std::vector<size_t>> start;
  std::vector<std::vector<int64_t>> best;
  while (best.size() < std::min<size_t>(max_count, n)) {
    std::vector<double> next(n + 1, std::numeric_limits<double>::infinity());
    start.emplace_back(n + 1);
    for (size_t j = 1; j <= n; ++j) {
      const double each = batch.cost(candidates[j - 1]);
      for (size_t i = 0; i < j; ++i) {
        const double samples = below[j] - below[i];
        const double total = cost[i] + (samples * each);
        if (total < next[j]) next[j] = total, start.back()[j] = i;
      }
    }
    cost = std::move(next);
    std::vector<int64_t>& edges = best.emplace_back(start.size());
    for (size_t b = start.size(), j = n; b-- > 0; j = start[b][j]) edges[b] = candidates[j - 1];
  }
  return best;
}

std::vector<int64_t> exponential_edges(const LengthHistogram& histogram, int64_t count) {
  const auto shortest = static_cast<double>(histogram.begin()->first);
  const auto longest = static_cast<double>(histogram.rbegin()->first);
  std::vector<int64_t> edges;
  for (int64_t b = 1; b <= count; ++b) {
    const double bound =
        shortest * std::pow(longest / shortest, static_cast<double>(b) / static_cast<double>(count));
    // The 1e-6 keeps a bound such as 15.9999999, which is meant to be 16, from being rounded down.
    edges.push_back(std::prev(histogram.upper_bound(static_cast<int64_t>(bound + 1e-6)))->first);
  }
  edges.erase(std::ranges::unique(edges).begin(), edges.end());
  return edges;
}

std::vector<int64_t> quantile_edges(const LengthHistogram& histogram, int64_t count) {
  int64_t total = 0;
  for (const auto& [length, samples] : histogram) total += samples;
  std::vector<int64_t> edges;
  int64_t below = 0;
  for (const auto& [length, samples] : histogram) {
    if ((below + samples) * count / total > below * count / total) edges.push_back(length);
    below += samples;
  }
  return edges;
}

std::vector<int64_t> fit_edges_to_data(const LengthHistogram& histogram, std::vector<int64_t> given) {
  const int64_t longest = histogram.rbegin()->first;
  given.erase(std::ranges::lower_bound(given, longest), given.end());
  given.push_back(longest);
  return given;
}

}  // namespace dtrain::sampling
