#include "dtrain/run/batch_limit.hpp"

#include <cmath>
#include <utility>

#include "dtrain/core/error.hpp"
#include "dtrain/core/units.hpp"

namespace dtrain::run {
namespace {

/// SGD kept Fashion-MNIST's accuracy in 1,000 steps, but AdamW lost three points of the default recipe's.
constexpr double kStepsForSgd = 1000;
constexpr double kStepsForOthers = 3400;
constexpr double kLeastAutoRatio = 4;
constexpr double kMostAutoRatio = 32;
/// An automatic limit may rise by this factor, so that a round number of nodes is not refused.
constexpr double kAutoLimitSlack = 1.25;
constexpr double kSamplesForBatchNorm = 8;
/// Amounts in seconds are not exact in binary.
constexpr double kRoundingError = 1e-9;

}  // namespace

std::string BatchLimit::reach_text() const {
  const std::string lanes = fmt::format("it has room for {}", pluralize(most_lanes, "lane"));
  if (most_lanes == 0) return "it has room for no lane at all";
  if (ranks_per_node == 1) return lanes + ", so no more ranks than that can help";
  if (most_nodes == 0) return lanes + ", which is less than one node";
  return fmt::format("{}, so the most that help are {} of {}", lanes, pluralize(most_nodes, "node"),
                     pluralize(ranks_per_node, "rank"));
}

int64_t auto_max_batch(const sampling::BatchConfig& batch, const Duration& length, int64_t reference_batch,
                       bool is_like_sgd, const sampling::LengthHistogram& histogram) {
  const auto reference = static_cast<double>(reference_batch);
  double epoch = 0;
  for (const auto& [size, samples] : histogram) epoch += batch.units(size) * static_cast<double>(samples);
  const double run = length.amount * (length.unit == Duration::Unit::steps ? reference : epoch);
  const double limit = std::clamp(run / (is_like_sgd ? kStepsForSgd : kStepsForOthers),
                                  kLeastAutoRatio * reference, kMostAutoRatio * reference);
  return static_cast<int64_t>(
      std::min(limit + kRoundingError, static_cast<double>(schedule::ScaleConfig::kLargestLimit)));
}

BatchLimit fit_to_lanes(BatchLimit limit, const sampling::BatchConfig& batch, int64_t longest,
                        const std::function<bool()>& needs_statistics) {
  const int64_t lanes = batch.lanes.value_or(1);
  if (!limit.batch || lanes * batch.budget() <= *limit.batch) return limit;

  const bool has_norm = needs_statistics();
  const double least_lane = std::min(batch.units(longest) * (has_norm ? kSamplesForBatchNorm : 1),
                                     static_cast<double>(batch.budget()));
  const double ceiling =
      std::floor(static_cast<double>(*limit.batch) * (limit.is_auto ? kAutoLimitSlack : 1));
  limit.most_lanes = static_cast<int64_t>((ceiling / least_lane) + kRoundingError);
  limit.most_nodes = limit.most_lanes / limit.ranks_per_node;
  const auto needed =
      static_cast<int64_t>(std::ceil((static_cast<double>(lanes) * least_lane) - kRoundingError));
  if (lanes <= limit.most_lanes) {
    if (needed > *limit.batch) limit.raised_from = std::exchange(limit.batch, needed);
    return limit;
  }
  std::string_view reason = batch.token_budget() ? " for the longest sample" : "";
  if (has_norm) reason = " for BatchNorm";
  const std::string raised = limit.is_auto ? fmt::format("even if raised to {:.0f}, ", ceiling) : "";
  throw InputError(
      "scale.max_batch{} limits the global batch to {}, past which the model may get worse. That is too "
      "little for {}, since a lane needs {:.6g} {}{}{}: {}. Use fewer nodes or lanes{}, or measure a higher "
      "limit with dtrain probe. To go on at your own risk, give --scale.max_batch {}, or none.",
      limit.is_auto ? " (auto)" : "", pluralize(*limit.batch, batch.unit()), pluralize(lanes, "lane"),
      least_lane, batch.unit(), least_lane == 1 ? "" : "s", reason, raised + limit.reach_text(),
      batch.accumulate > 1 ? ", or a lower batch.accumulate" : "", needed);
}

}  // namespace dtrain::run
