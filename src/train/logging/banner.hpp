#pragma once

#include "dtrain/train/train.hpp"
#include "train/dry_run.hpp"

namespace dtrain::train {

/// Describes a launch, as the banner on the terminal and as the `start` event in metrics.jsonl.
struct LaunchSummary {
  const run::Run& run;
  const TrainOptions& options;
  const ExecutionMode& execution;
  const mpi::World& world;
  /// The name of the all-reduce's transport.
  std::string transport;
  /// What the optimizer says of itself, if anything.
  std::string optimizer;
  /// Whether each rank keeps only its share of the optimizer's state.
  bool is_sharded = false;

  [[nodiscard]] std::string banner() const;
  [[nodiscard]] Json start_event() const;
};

}  // namespace dtrain::train
