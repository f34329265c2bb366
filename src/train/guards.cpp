#include "dtrain/train/guards.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "dtrain/train/lengths.hpp"
#include "dtrain/train/validation.hpp"

namespace dtrain {
namespace {

constexpr int64_t kMostSkippedInARow = 20;
/// After so many warnings, skipped steps are only counted in the step events.
constexpr int64_t kMostSkipWarnings = 5;
constexpr size_t kMostListed = 64;

std::string listed(std::span<const int64_t> numbers) {
  const size_t shown = std::min(numbers.size(), kMostListed);
  return fmt::format("{}{}", fmt::join(numbers.first(shown), ", "),
                     shown < numbers.size() ? fmt::format(" and {} more", numbers.size() - shown) : "");
}

std::optional<images::Size> largest_frame(const Run& run, int64_t bucket) {
  std::vector<int64_t> lengths;
  for (const auto& [length, samples] : run.train.histogram) {
    if (run.plan.buckets.of(length) == bucket) lengths.push_back(length);
  }
  return run.task->largest_frame(lengths);
}

}  // namespace

void try_largest_batches(const Run& run, Replica& replica, const Group& group) {
  group.activity().enter("trying the largest batch");
  const Buckets& buckets = run.plan.buckets;
  std::vector<int64_t> sizes = buckets.count(run.train.histogram);
  for (int64_t b = 0; b < buckets.size(); ++b) {
    sizes[b] = std::min(buckets.capacity(b), ceil_div(sizes[b], run.plan.lanes));
  }
  // Memory goes with the tokens, and in attention with the square of the length.
  std::set<int64_t> largest;
  for (const double power : {1, 2}) {
    std::vector<double> costs(buckets.size());
    for (int64_t b = 0; b < buckets.size(); ++b) {
      const std::optional<images::Size> frame = largest_frame(run, b);
      costs[b] = static_cast<double>(sizes[b]) * std::pow(frame ? frame->bytes() : buckets.edges()[b], power);
    }
    largest.insert(std::ranges::max_element(costs) - costs.begin());
  }
  const TaskKind& kind = run.config.kind();
  for (const int64_t b : largest) {
    const std::vector<int64_t> longest = longest_samples(run.train, buckets, b, run.config, group);
    std::vector<int64_t> positions(sizes[b], longest[0]);
    std::copy_n(longest.begin(), std::min(longest.size(), positions.size()), positions.begin());
    Collation how = training_collation(run.device, buckets, b, std::nullopt);
    how.trial_frame = largest_frame(run, b);
    group.together([&] {
      try {
        replica.rehearse(run.task->collate(Samples(*run.train.data, positions), how));
      } catch (const InputError&) {
        throw;
      } catch (const std::exception& error) {
        throw Error("the run's largest batch, {}{}, failed in a trial: {}", counted(sizes[b], "sample"),
                    buckets.edges()[b] > 1 ? " of " + kind.length_text(buckets.edges()[b]) : "",
                    message_of(error));
      }
    });
  }
}

void try_validation(const Run& run, Replica& replica, const Group& group) {
  Workers workers(1);
  Validation validation(*run.valid.at(0).data, run.config, run.device, group, {.samples = 2});
  Json event;
  replica.with_weights(/*averaged=*/false, [&] {
    event = validation.run(*run.task, workers, 0, [] { return false; }).value_or(Json());
  });
  if (event.contains(run.config.valid.metric)) return;
  std::vector<std::string> names;
  for (const auto& [name, value] : event.items()) {
    if (value.is_number_float() && name != "seconds") names.push_back(name);
  }
  throw SharedError(
      fmt::format("valid.metric is {}, but in validation the model gives only {}. Choose one of those.",
                  excerpt(run.config.valid.metric), join(names, ", ")),
      Blame::input);
}

void check_replicas(int64_t checksum, int64_t step, const Group& group) {
  std::array<int64_t, 2> extremes = {checksum, ~checksum};
  group.max(extremes);
  if (extremes[0] == ~extremes[1]) return;

  const std::vector<int64_t> all = group.gather(std::span(&checksum, 1));
  std::map<int64_t, int> votes;
  for (const int64_t one : all) ++votes[one];
  const int64_t usual = std::ranges::max(all, {}, [&](int64_t one) { return votes[one]; });
  std::vector<int64_t> odd;
  for (int rank = 0; rank < group.size(); ++rank) {
    if (all[rank] != usual) odd.push_back(rank);
  }
  const std::string host = group.broadcast(group.activity().host(), static_cast<int>(odd.front()));
  throw SharedError(
      fmt::format(
          "at step {}, the weights of rank {} on {}{} differ from {}. Memory may be faulty, or the "
          "nodes may have different kinds of processor. No checkpoint holds these weights: resume the "
          "run on other nodes.",
          with_commas(step), odd.front(), host,
          odd.size() > 1 ? fmt::format(" (and of {})", listed(std::span(odd).subspan(1))) : "",
          2 * votes[usual] > group.size() ? "the other ranks'"
                                          : "the others', with no majority to say which are right"),
      Blame::cluster);
}

SkipWatch::SkipWatch(int64_t total_steps, const Group& group)
    : group_(group), limit_(std::clamp<int64_t>(total_steps / 2, 2, kMostSkippedInARow)) {}

std::vector<Warning> SkipWatch::note(const StepResult& result) {
  in_a_row_ = result.applied ? 0 : in_a_row_ + 1;
  diverged_ |= in_a_row_ >= limit_;
  if (result.applied || ++skipped_ > kMostSkipWarnings) return {};
  if (!result.bad_lanes.empty()) return {blame_lane(result)};
  return {{.kind = "non_finite",
           .message = fmt::format("step {} was skipped: its gradient or a BatchNorm statistic is not finite.",
                                  result.plan.position.step),
           .details = {{"step", result.plan.position.step}}}};
}

Warning SkipWatch::blame_lane(const StepResult& result) const {
  const int64_t lane = result.bad_lanes.front();
  const auto mine = std::ranges::find(result.plan.lanes, lane, &LanePlan::lane);
  const std::vector<int64_t> samples =
      group_.gather(mine == result.plan.lanes.end() ? std::span<const int64_t>() : mine->samples);
  const auto others = std::span(result.bad_lanes).subspan(1);
  return {.kind = "non_finite",
          .message = fmt::format(
              "step {} was skipped: the loss of lane {} is not finite{}. Its samples, by position in the "
              "dataset: {}.",
              result.plan.position.step, lane, others.empty() ? "" : ", nor that of " + listed(others),
              listed(samples)),
          .details = {{"step", result.plan.position.step}, {"lane", lane}, {"samples", samples}}};
}

void SkipWatch::check() const {
  if (!diverged_) return;
  throw SharedError(
      fmt::format(
          "{} steps in a row were not finite. The likely causes are a rate that is too high (lower "
          "optim.lr, or set optim.clip), and NaN or huge values in the data (try dtrain-shard verify).",
          limit_),
      Blame::run);
}

}  // namespace dtrain
