#pragma once

#include <functional>

#include "dtrain/sampling/edges.hpp"
#include "dtrain/schedule/config.hpp"

namespace dtrain::run {

/// What scale.max_batch comes to in one launch.
struct BatchLimit {
  /// The largest global batch, in the batch's unit. It is unset if there is no limit.
  std::optional<int64_t> batch;
  /// If `batch` was raised to make room for the lanes, what it was before.
  std::optional<int64_t> raised_from;
  bool is_auto = false;
  /// The most lanes that can share this batch, and the most nodes, with one lane on each of their ranks. They
  /// are worked out only if the limit holds the global batch down.
  int64_t most_lanes = 0;
  int64_t most_nodes = 0;
  int64_t ranks_per_node = 1;

  /// Says how many lanes and nodes still help, as a clause.
  [[nodiscard]] std::string reach_text() const;
};

/// Returns the value of scale.max_batch = auto for a new run: the global batch at which the run has 1,000
/// steps under an optimizer like SGD, or 3,400 under any other, but from 4 to 32 times the reference batch.
int64_t auto_max_batch(const sampling::BatchConfig& batch, const Duration& length, int64_t reference_batch,
                       bool is_like_sgd, const sampling::LengthHistogram& histogram);

/// Returns `limit` as it stands for the lanes of `batch`. A lane needs room for the `longest` sample, and for
/// several if `needs_statistics` says that it has BatchNorm of its own; an automatic limit rises a little to
/// allow that. Throws InputError if the lanes are still too many.
BatchLimit fit_to_lanes(BatchLimit limit, const sampling::BatchConfig& batch, int64_t longest,
                        const std::function<bool()>& needs_statistics);

}  // namespace dtrain::run
