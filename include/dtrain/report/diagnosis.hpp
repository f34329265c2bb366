#pragma once

#include "dtrain/report/run_log.hpp"

namespace dtrain::report {

/// A problem that has cost a run time or harmed its model. `evidence`, `cost` and `remedy` are sentences.
struct Finding {
  std::string kind;
  std::string evidence;
  std::string cost;
  std::string remedy;
  /// The config keys that the remedy names.
  std::vector<std::string> keys;
  /// The wall time lost. A problem that ruins the model costs the whole run's time.
  double seconds = 0;

  [[nodiscard]] std::string message() const { return evidence + " " + cost + " " + remedy; }
  [[nodiscard]] Json to_json() const;
};

/// A run that has no fault, but takes this long in all, gets the finding compute_bound.
constexpr double kLongRunSeconds = 3600;

/// Returns a run's findings, the costliest first. A healthy run that is not long has none.
std::vector<Finding> diagnose(const RunLog& run);

}  // namespace dtrain::report
