#pragma once

#include "dtrain/train/train.hpp"
#include "train/dry_run.hpp"

namespace dtrain {

/// What the banner and the `start` event say of a launch.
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
