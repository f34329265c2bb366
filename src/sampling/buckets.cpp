#include "dtrain/sampling/buckets.hpp"

#include "dtrain/core/arithmetic.hpp"

namespace dtrain::sampling {
namespace {

constexpr int64_t kMaxDefaultBuckets = 32;
constexpr double kAcceptablePadding = 0.03;

/// For each number of buckets from 1 to `max_count`, returns the edges that the named rule gives.
std::vector<std::vector<int64_t>> edges_by_rule(const LengthHistogram& histogram, const std::string& rule,
                                                int64_t max_count, const BatchConfig& batch) {
  if (rule == "optimal") return optimal_edges(histogram, max_count, batch);
  std::vector<std::vector<int64_t>> options;
  for (int64_t count = 1; count <= max_count; ++count) {
    options.push_back(rule == "quantile" ? quantile_edges(histogram, count)
                                         : exponential_edges(histogram, count));
  }
  return options;
}

}  // namespace

Buckets::Buckets(std::vector<int64_t> edges, const BatchConfig& batch) : edges_(std::move(edges)) {
  for (const int64_t edge : edges_) {
    int64_t& of_lane = capacities_.emplace_back(batch.capacity(edge));
    if (!batch.shared) continue;
    shared_capacities_.push_back(batch.capacity(edge, *batch.shared));
    of_lane = std::min(of_lane, ceil_div(shared_capacities_.back(), batch.lanes.value_or(1)));
  }
}

int64_t Buckets::step_capacity(int64_t bucket, int64_t lanes) const {
  const int64_t full = lanes * capacities_[bucket];
  return is_shared() ? std::min(full, shared_capacities_[bucket]) : full;
}

int64_t Buckets::bucket_of(int64_t length) const {
  return std::min(std::ranges::lower_bound(edges_, length) - edges_.begin(), size() - 1);
}

std::vector<int64_t> Buckets::count_samples(const LengthHistogram& histogram) const {
  std::vector<int64_t> counts(size());
  for (const auto& [length, samples] : histogram) counts[bucket_of(length)] += samples;
  return counts;
}

std::vector<int64_t> Buckets::steps_per_epoch(std::span<const int64_t> counts, int64_t lanes) const {
  std::vector<int64_t> needed(size());
  for (int64_t b = 0; b < size(); ++b) needed[b] = ceil_div(counts[b], step_capacity(b, lanes));
  return needed;
}

double Buckets::fill(std::span<const int64_t> counts, int64_t lanes) const {
  double full_steps = 0;
  for (int64_t b = 0; b < size(); ++b) {
    full_steps += static_cast<double>(counts[b]) / static_cast<double>(step_capacity(b, lanes));
  }
  return full_steps / static_cast<double>(sum(steps_per_epoch(counts, lanes)));
}

double Buckets::padding(const LengthHistogram& histogram) const {
  double real = 0;
  double padded = 0;
  for (const auto& [length, samples] : histogram) {
    real += static_cast<double>(length) * static_cast<double>(samples);
    padded += static_cast<double>(edges_[bucket_of(length)]) * static_cast<double>(samples);
  }
  return 1 - (real / padded);
}

Buckets choose_buckets(const LengthHistogram& histogram, const BatchConfig& batch, const BucketConfig& config,
                       int64_t lanes) {
  if (const std::vector<int64_t> given = config.listed_edges(); !given.empty()) {
    return {fit_edges_to_data(histogram, given), batch};
  }
  const auto options =
      edges_by_rule(histogram, config.edges, config.count.value_or(kMaxDefaultBuckets), batch);
  if (config.count) return {options.back(), batch};
  Buckets chosen(options.front(), batch);
  for (const std::vector<int64_t>& edges : options) {
    const Buckets buckets(edges, batch);
    if (buckets.fill(buckets.count_samples(histogram), lanes) >= kMinBatchFill) chosen = buckets;
    if (buckets.padding(histogram) <= kAcceptablePadding) break;
  }
  return chosen;
}

std::vector<std::vector<int64_t>> batches_by_length(std::span<const int64_t> lengths,
                                                    const BatchConfig& batch) {
  std::vector<int64_t> order(lengths.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int64_t sample) { return lengths[sample]; });
  std::vector<std::vector<int64_t>> batches;
  for (const int64_t sample : order) {
    if (batches.empty() || std::ssize(batches.back()) >= batch.capacity(lengths[sample])) {
      batches.emplace_back();
    }
    batches.back().push_back(sample);
  }
  return batches;
}

}  // namespace dtrain::sampling
