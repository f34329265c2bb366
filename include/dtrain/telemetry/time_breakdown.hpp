#pragma once

#include <optional>
#include <string>
#include <vector>

#include "dtrain/core/json.hpp"
#include "dtrain/telemetry/phases.hpp"

namespace dtrain::telemetry {

/// How much data a rank's loader delivered, and how long the loading took.
struct LoaderStats {
  /// The tokens or frames delivered, with and without padding. A sample of fixed size counts as one.
  double padded_tokens = 0;
  double real_tokens = 0;
  /// The loader threads' busy time, summed. They run beside the main thread, so it is not part of any phase.
  double seconds = 0;

  LoaderStats& operator+=(const LoaderStats& more);
};

/// Each rank's seconds in each phase since this launch began. metrics.jsonl holds it as an `account` event.
struct TimeBreakdown {
  struct Rank {
    std::string host;
    int64_t lanes = 1;
    PhaseSeconds seconds;
    LoaderStats loader;
    /// The part of Phase::reduce that was spent in the all-reduces of synchronised BatchNorm.
    double sync_norm_seconds = 0;
  };

  /// `step` is the run's latest step, and `steps` is how many steps this launch has taken.
  int64_t step = 0;
  int64_t steps = 0;
  /// The share of this launch's steps in which all lanes drew the same bucket.
  double same_bucket = 1;
  /// There is always at least one rank.
  std::vector<Rank> ranks;

  /// `mean` and `sync_norm_seconds` average over the ranks; `loader_totals` and `padding` cover all ranks.
  [[nodiscard]] PhaseSeconds mean() const;
  [[nodiscard]] double sync_norm_seconds() const;
  [[nodiscard]] LoaderStats loader_totals() const;
  [[nodiscard]] double padding() const;

  [[nodiscard]] Json to_event() const;
  /// Returns nothing if `event` is not a complete `account` event.
  static std::optional<TimeBreakdown> from_event(const Json& event);
};

}  // namespace dtrain::telemetry
