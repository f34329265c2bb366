#pragma once

#include <string>
#include <vector>

#include "dtrain/run/progress.hpp"
#include "dtrain/run/warning.hpp"
#include "dtrain/sampling/buckets.hpp"
#include "dtrain/sampling/config.hpp"
#include "dtrain/schedule/schedule.hpp"

namespace dtrain {

/// The settings that decide how a run's data is batched, and its learning rate.
struct PlanOptions {
  BatchConfig batch;
  BucketConfig bucket;
  ScheduleConfig schedule;
  ScaleConfig scale;
  Scaling scaling;
  std::string optimizer;
  int64_t seed = 0;
};

/// The arithmetic of a run: how its data is batched, and the rate of each step.
struct Plan {
  PlanOptions options;
  int64_t lanes = 1;
  /// In samples, tokens or seconds, as the config has it.
  int64_t global_batch = 0;
  Buckets buckets;
  double padding = 0;
  double fill = 0;
  Schedule schedule;

  /// A resumed run brings its bucket edges; a new one has none.
  static Plan make(const PlanOptions& options, const Histogram& histogram, const Progress& progress);
  [[nodiscard]] std::vector<Warning> warnings() const;
  [[nodiscard]] Sampler::Options sampler_options(int64_t rank, int64_t ranks) const;
};

/// How a run goes on from a checkpoint, or begins.
struct Continuation {
  Progress progress;
  Plan plan;
  /// Whether nothing is left to do.
  bool finished = false;
  /// For the banner, if the batch has changed.
  std::string change;

  /// If the batch has changed, the rest of the epoch is dealt again and the schedule is handed over. Throws
  /// InputError if the run cannot go on so.
  static Continuation make(const Progress& saved, const PlanOptions& old, const PlanOptions& options,
                           const Histogram& histogram);
};

/// How a launch of some size would begin.
struct LaunchPlan {
  int64_t nodes = 1;
  int64_t ranks = 1;
  Continuation next;
  std::vector<Warning> warnings;
};

}  // namespace dtrain
