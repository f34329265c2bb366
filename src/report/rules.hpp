#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <vector>

#include "dtrain/report/summary.hpp"

namespace dtrain::report {

/// Finds problems in the losses and validations. Where one problem explains another, returns only the cause.
std::vector<Finding> learning_findings(const RunLog& run);
/// Finds a global batch that may have cost the model some of its score.
std::optional<Finding> batch_too_large(const RunLog& run);
/// Finds lost time in the phase times of the run's timed launch.
std::vector<Finding> time_findings(const RunLog& run);
/// Says what a long run that spends its time computing could gain. It is for runs with no other finding.
std::optional<Finding> compute_bound(const RunLog& run);

/// Returns the median: the lower middle value of an even number of values, or NaN of none.
inline double median(std::vector<double> values) {
  if (values.empty()) return NAN;
  const auto middle = values.begin() + ((std::ssize(values) - 1) / 2);
  std::ranges::nth_element(values, middle);
  return *middle;
}

}  // namespace dtrain::report
