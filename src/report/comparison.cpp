#include "dtrain/report/comparison.hpp"

#include <algorithm>
#include <set>

namespace dtrain::report {
namespace {

double throughput(const RunLog& run) {
  const RunLog::Progress end = run.end();
  return end.samples > 0 && end.seconds > 0 ? end.samples / end.seconds : NAN;
}

/// Returns the mean rank count of a run's launches, weighted by their wall times.
double mean_ranks(const RunLog& run) {
  double rank_seconds = 0;
  for (const RunLog::Launch& launch : run.launches) {
    rank_seconds += static_cast<double>(launch.ranks) * launch.seconds;
  }
  return rank_seconds / run.end().seconds;
}

/// Returns the wall time of the run's first validation that was as good as `target` in `metric`, or NaN.
double seconds_to_reach(const RunLog& run, const std::string& metric, double target) {
  if (run.metric != metric) return NAN;
  for (const RunLog::Validation* validation : run.main_validations()) {
    const double score = validation->score(metric);
    if (run.higher_is_better ? score >= target : score <= target) return validation->at.seconds;
  }
  return NAN;
}

std::vector<std::string> differing_keys(std::span<const RunLog> runs) {
  std::set<std::string> keys;
  for (const RunLog& run : runs) {
    for (const auto& entry : run.config) {
      const auto differs = [&](const RunLog& other) {
        return !other.config.empty() && other.config_value(entry.first) != entry.second;
      };
      if (entry.first != "run.dir" && !keys.contains(entry.first) && std::ranges::any_of(runs, differs)) {
        keys.insert(entry.first);
      }
    }
  }
  return {keys.begin(), keys.end()};
}

}  // namespace

Comparison::Comparison(std::span<const RunLog> runs) : keys(differing_keys(runs)) {
  const auto first_scored =
      std::ranges::find_if(runs, [](const RunLog& run) { return run.best() != nullptr; });
  if (first_scored != runs.end()) metric = first_scored->metric;
  const auto score_of = [&](const RunLog& run) -> double {
    return run.best() != nullptr && run.metric == metric ? run.best()->score(metric) : NAN;
  };
  const RunLog& base = *std::ranges::min_element(runs, {}, [&](const RunLog& run) {
    return std::tuple(std::isnan(score_of(run)), std::isnan(throughput(run)), run.first_step(),
                      run.timed_launch().ranks);
  });
  target = score_of(base);
  for (const RunLog& run : runs) {
    const bool began_alike = run.first_step() == base.first_step();
    Row row{.run = &run,
            .name = std::ranges::count(runs, run.name, &RunLog::name) > 1 ? run.folder.string() : run.name,
            .began_alike = began_alike,
            .seconds_to_score = began_alike ? seconds_to_reach(run, metric, target) : NAN,
            .baseline_seconds_to_own_score = seconds_to_reach(base, metric, score_of(run)),
            .throughput = throughput(run) / throughput(base),
            .score = score_of(run)};
    row.speed_up =
        metric.empty() ? row.throughput : seconds_to_reach(base, metric, target) / row.seconds_to_score;
    row.efficiency = row.speed_up * mean_ranks(base) / mean_ranks(run);
    for (const RunLog::Launch& launch : run.launches) {
      row.node_hours += static_cast<double>(launch.nodes) * launch.seconds / 3600;
    }
    if (&run == &base) baseline = row.name;
    rows.push_back(row);
  }
  const double sign = first_scored != runs.end() && first_scored->higher_is_better ? -1 : 1;
  std::ranges::stable_sort(
      rows, {}, [&](const Row& row) { return std::isnan(row.score) ? INFINITY : sign * row.score; });
  for (size_t i = 0; i < rows.size() && !std::isnan(rows[i].score); ++i) {
    rows[i].place =
        i > 0 && rows[i].score == rows[i - 1].score ? rows[i - 1].place : static_cast<int64_t>(i) + 1;
  }
}

std::vector<std::pair<Finding, std::string>> Comparison::findings() const {
  std::vector<std::pair<Finding, std::string>> all;
  for (const Row& row : rows) {
    for (const Finding& finding : diagnose(*row.run)) all.emplace_back(finding, row.name);
  }
  std::ranges::stable_sort(all, std::greater<>(), [](const auto& one) { return one.first.seconds; });
  return all;
}

}  // namespace dtrain::report
