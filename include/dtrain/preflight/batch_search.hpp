#pragma once

#include <functional>

#include "dtrain/report/probe_result.hpp"

namespace dtrain::preflight {

/// The search of `dtrain probe`. It decides which trials to run, and leaves the training to its functions.
struct BatchSearch {
  using Trial = report::ProbeResult::Trial;

  /// The largest share of a whole run's data that one trial trains on.
  static constexpr double kLargestShare = 1.0 / 12;

  /// The batch near which the limit is expected, where the search begins.
  int64_t expected_limit = 0;
  /// Whether the recipe's own optimizer is like SGD.
  bool is_like_sgd = false;
  /// The share of a whole run's data in each trial, and the work of measuring a trial's loss, in the same
  /// unit.
  double share = kLargestShare;
  double measuring_work = 0;
  /// Returns the steps of a whole run at a batch, or 0 if the data or the lanes do not allow that batch.
  std::function<int64_t(int64_t)> steps_at;
  /// Returns the remedies to try at a batch, the most promising first, with only the fields up to
  /// `is_like_sgd` set.
  std::function<std::vector<Trial>(int64_t)> remedies_at;
  /// Runs a trial and fills in its results, or returns why the search cannot go on, as a clause.
  std::function<std::optional<std::string>(Trial&)> train;
  /// Is told of each trial once it has its verdict.
  std::function<void(const Trial&)> on_trial;

  /// Adds the trials and the conclusions to `result`, which has the reference batch and any work so far.
  void run(report::ProbeResult& result) const;
};

}  // namespace dtrain::preflight
