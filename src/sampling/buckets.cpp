#include "dtrain/sampling/buckets.hpp"

#include <algorithm>
#include <limits>

#include "dtrain/core/arithmetic.hpp"

namespace dtrain {
namespace {

constexpr int64_t kMostDefaultBuckets = 32;
constexpr double kLittlePadding = 0.03;
/// The search is quadratic in the candidate edges, so neighbouring lengths merge beyond this many.
constexpr int64_t kMostCandidates = 1024;

struct Candidates {
  std::vector<int64_t> edges;
  /// How many samples are no longer than the edge before: one more entry than `edges`.
  std::vector<double> below = {0};
};

Candidates candidates_of(const Histogram& histogram) {
  const int64_t stride = ceil_div(std::ssize(histogram), kMostCandidates);
  Candidates candidates;
  int64_t left = std::ssize(histogram);
  double samples = 0;
  for (const auto& [length, count] : histogram) {
    samples += static_cast<double>(count);
    if (--left % stride != 0) continue;
    candidates.edges.push_back(length);
    candidates.below.push_back(samples);
  }
  return candidates;
}

}  // namespace

Buckets::Buckets(std::vector<int64_t> edges, const BatchConfig& batch) : edges_(std::move(edges)) {
  for (const int64_t edge : edges_) {
    capacities_.push_back(batch.tokens ? *batch.tokens / edge : batch.budget());
  }
}

int64_t Buckets::of(int64_t length) const {
  return std::min(std::ranges::lower_bound(edges_, length) - edges_.begin(), size() - 1);
}

std::vector<int64_t> Buckets::count(const Histogram& histogram) const {
  std::vector<int64_t> counts(size());
  for (const auto& [length, samples] : histogram) counts[of(length)] += samples;
  return counts;
}

std::vector<int64_t> Buckets::steps(std::span<const int64_t> counts, int64_t lanes) const {
  std::vector<int64_t> needed(size());
  for (int64_t b = 0; b < size(); ++b) needed[b] = ceil_div(ceil_div(counts[b], lanes), capacities_[b]);
  return needed;
}

double Buckets::fill(std::span<const int64_t> counts, int64_t lanes) const {
  double full_batches = 0;
  for (int64_t b = 0; b < size(); ++b) {
    full_batches += static_cast<double>(counts[b]) / static_cast<double>(capacities_[b]);
  }
  return full_batches / static_cast<double>(sum(steps(counts, lanes)) * lanes);
}

double Buckets::padding(const Histogram& histogram) const {
  double real = 0;
  double padded = 0;
  for (const auto& [length, samples] : histogram) {
    real += static_cast<double>(length) * static_cast<double>(samples);
    padded += static_cast<double>(edges_[of(length)]) * static_cast<double>(samples);
  }
  return 1 - (real / padded);
}

std::vector<std::vector<int64_t>> best_edges(const Histogram& histogram, int64_t most) {
  const Candidates candidates = candidates_of(histogram);
  const size_t n = candidates.edges.size();
  // cost[j]: the fewest padded tokens that cover the first j candidates with the buckets so far.
  // start[count][j]: where the last of those buckets begins.
  std::vector<double> cost(n + 1, std::numeric_limits<double>::infinity());
  cost[0] = 0;
  std::vector<std::vector<size_t>> start;
  std::vector<std::vector<int64_t>> best;
  while (best.size() < std::min<size_t>(most, n)) {
    std::vector<double> next(n + 1, std::numeric_limits<double>::infinity());
    start.emplace_back(n + 1);
    for (size_t j = 1; j <= n; ++j) {
      for (size_t i = 0; i < j; ++i) {
        const double samples = candidates.below[j] - candidates.below[i];
        const double total = cost[i] + (samples * static_cast<double>(candidates.edges[j - 1]));
        if (total < next[j]) next[j] = total, start.back()[j] = i;
      }
    }
    cost = std::move(next);
    std::vector<int64_t>& edges = best.emplace_back(start.size());
    for (size_t b = start.size(), j = n; b-- > 0; j = start[b][j]) edges[b] = candidates.edges[j - 1];
  }
  return best;
}

Buckets choose_buckets(const Histogram& histogram, const BatchConfig& batch, const BucketConfig& config,
                       int64_t lanes) {
  const auto options = best_edges(histogram, config.count.value_or(kMostDefaultBuckets));
  if (config.count) return {options.back(), batch};
  Buckets chosen(options.front(), batch);
  for (const std::vector<int64_t>& edges : options) {
    const Buckets buckets(edges, batch);
    if (buckets.fill(buckets.count(histogram), lanes) >= kStarvedFill) chosen = buckets;
    if (buckets.padding(histogram) <= kLittlePadding) break;
  }
  return chosen;
}

}  // namespace dtrain
