#include "train/guards.hpp"

#include <fmt/ranges.h>

namespace dtrain::train {
namespace {

constexpr int64_t kMaxSkippedInARow = 20;
/// After this many warnings, skipped steps are only counted in the step events.
constexpr int64_t kMaxSkipWarnings = 5;
constexpr size_t kMaxListed = 64;

std::string list_numbers(std::span<const int64_t> numbers) {
  const size_t shown = std::min(numbers.size(), kMaxListed);
  return fmt::format("{}{}", fmt::join(numbers.first(shown), ", "),
                     shown < numbers.size() ? fmt::format(" and {} more", numbers.size() - shown) : "");
}

}  // namespace

void check_replicas(int64_t checksum, int64_t step, const mpi::Group& group) {
  std::array<int64_t, 2> extremes = {checksum, ~checksum};
  group.all_reduce_max(extremes);
  if (extremes[0] == ~extremes[1]) return;

  const std::vector<int64_t> all = group.all_gather(std::span(&checksum, 1));
  std::map<int64_t, int> votes;
  for (const int64_t one : all) ++votes[one];
  const int64_t commonest = std::ranges::max(all, {}, [&](int64_t one) { return votes[one]; });
  std::vector<int64_t> differing;
  for (int rank = 0; rank < group.size(); ++rank) {
    if (all[rank] != commonest) differing.push_back(rank);
  }
  const std::string host = group.broadcast(group.rank_status().host(), static_cast<int>(differing.front()));
  throw mpi::SharedError(
      fmt::format(
          "at step {}, the weights of rank {} on {}{} differ from {}. Memory may be faulty, or the "
          "nodes may have different kinds of processor. No checkpoint holds these weights: resume the "
          "run on other nodes.",
          with_commas(step), differing.front(), host,
          differing.size() > 1 ? fmt::format(" (and of {})", list_numbers(std::span(differing).subspan(1)))
                               : "",
          2 * votes[commonest] > group.size() ? "the other ranks'"
                                              : "the others', with no majority to say which are right"),
      Blame::cluster);
}

DivergenceGuard::DivergenceGuard(int64_t total_steps, const mpi::Group& group)
    : group_(group), limit_(std::clamp<int64_t>(total_steps / 2, 2, kMaxSkippedInARow)) {}

std::vector<run::Warning> DivergenceGuard::record(const StepResult& result) {
  // Overflows in fp16 are not counted: they are how the loss scale adapts, and they end at its minimum.
  if (result.overflowed) return {};
  in_a_row_ = result.applied ? 0 : in_a_row_ + 1;
  diverged_ |= in_a_row_ >= limit_;
  if (result.applied || ++skipped_ > kMaxSkipWarnings) return {};
  if (!result.bad_lanes.empty()) return {bad_lane_warning(result)};
  return {{.kind = "non_finite",
           .message = fmt::format("step {} was skipped: its gradient or a BatchNorm statistic is not finite.",
                                  result.plan.position.step),
           .details = {{"step", result.plan.position.step}}}};
}

run::Warning DivergenceGuard::bad_lane_warning(const StepResult& result) const {
  const int64_t lane = result.bad_lanes.front();
  const auto local = std::ranges::find(result.plan.lanes, lane, &sampling::LanePlan::lane);
  const std::vector<int64_t> samples =
      group_.all_gather(local == result.plan.lanes.end() ? std::span<const int64_t>() : local->samples);
  const auto others = std::span(result.bad_lanes).subspan(1);
  return {.kind = "non_finite",
          .message = fmt::format(
              "step {} was skipped: the loss of lane {} is not finite{}. Its samples, by position in the "
              "dataset: {}.",
              result.plan.position.step, lane, others.empty() ? "" : ", nor that of " + list_numbers(others),
              list_numbers(samples)),
          .details = {{"step", result.plan.position.step}, {"lane", lane}, {"samples", samples}}};
}

void DivergenceGuard::check() const {
  if (!diverged_) return;
  throw mpi::SharedError(
      fmt::format("{} steps in a row were not finite. The likely causes are a learning rate that is too high "
                  "(lower optim.lr, or set optim.clip), and NaN or huge values in the data (try dtrain-shard "
                  "verify).",
                  limit_),
      Blame::run);
}

}  // namespace dtrain::train
