#pragma once

#include <span>
#include <utility>

#include "dtrain/report/diagnosis.hpp"

namespace dtrain::report {

/// Compares runs by speed, cost and validation score. The RunLogs must outlive the comparison.
struct Comparison {
  struct Row {
    const RunLog* run = nullptr;
    /// The name of the run's folder, or its whole path if another run's folder has the same name.
    std::string name;
    /// Whether the run began at the baseline's first step. If not, it has no time to a score.
    bool began_alike = true;
    /// The wall time at which the run first had the baseline's best score, or NaN if it never had.
    double seconds_to_score = NAN;
    /// The wall time at which the baseline first had this run's best score, or NaN.
    double baseline_seconds_to_own_score = NAN;
    /// The run's samples per second, relative to the baseline's.
    double throughput = NAN;
    /// `speed_up` is how many times sooner than the baseline the run had the baseline's best score, and NaN
    /// if it never had. If no run has a score, it is `throughput`. `efficiency` divides it by the ratio of
    /// ranks.
    double speed_up = NAN;
    double efficiency = NAN;
    double node_hours = 0;
    /// The run's best validation score, and its place among the runs from 1. A run with no score has place 0.
    double score = NAN;
    int64_t place = 0;
  };

  /// `runs` must not be empty.
  explicit Comparison(std::span<const RunLog> runs);

  /// Returns the findings of all runs, each with its run's name, the costliest first.
  [[nodiscard]] std::vector<std::pair<Finding, std::string>> findings() const;

  /// Sorted by score, the best first. Runs with no score come last, in the order given.
  std::vector<Row> rows;
  /// The name of the run that speed-ups are measured against: the first of those with the fewest ranks,
  /// among the runs that have a score if any has, and that began at the earliest step. `target` is its best
  /// score.
  std::string baseline;
  double target = NAN;
  /// The metric of the first run that has a validation. Runs with another metric get no score.
  std::string metric;
  /// The config keys whose values differ between the runs.
  std::vector<std::string> keys;
};

}  // namespace dtrain::report
