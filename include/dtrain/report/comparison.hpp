#pragma once

#include <span>
#include <string>
#include <utility>
#include <vector>

#include "dtrain/report/diagnosis.hpp"
#include "dtrain/report/record.hpp"

namespace dtrain {

/// Runs side by side. The records must outlive it.
struct Comparison {
  struct Row {
    const Record* run = nullptr;
    /// The folder's name, or its path if another has the same.
    std::string name;
    /// Samples per second of wall time, over the baseline's; and that over the ratio of their ranks.
    double speed_up = NAN;
    double efficiency = NAN;
    double node_hours = 0;
    /// The best validation's score, and its place among the runs from 1. 0 is none.
    double score = NAN;
    int64_t place = 0;
  };

  /// At least one.
  explicit Comparison(std::span<const Record> runs);

  /// Those of all runs, each with its row's name. The costliest first.
  [[nodiscard]] std::vector<std::pair<Finding, std::string>> findings() const;

  /// The best first; those with no score last, in the order given.
  std::vector<Row> rows;
  /// The name of the first run with the fewest ranks.
  std::string baseline;
  /// That of the first run which has a validation. A run that is judged by another has no place.
  std::string metric;
  /// The config keys whose values differ.
  std::vector<std::string> keys;
};

}  // namespace dtrain
