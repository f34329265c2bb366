#pragma once

#include "dtrain/train/train.hpp"
#include "train/dry_run.hpp"

namespace dtrain {

/// Describes a launch, as the banner on the terminal and as the `start` event in metrics.jsonl.
struct LaunchSummary {
  const Run& run;
  const TrainOptions& options;
  const Execution& execution;
  const World& world;
  /// The name of the all-reduce's transport.
  std::string transport;

  [[nodiscard]] std::string banner() const;
  [[nodiscard]] Json start_event() const;
};

}  // namespace dtrain
