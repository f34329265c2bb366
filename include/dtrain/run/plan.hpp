#pragma once

#include "dtrain/run/batch_limit.hpp"
#include "dtrain/run/progress.hpp"
#include "dtrain/run/warning.hpp"

namespace dtrain::run {

/// The settings that decide how a run's data is batched, and its learning rate.
struct PlanOptions {
  sampling::BatchConfig batch;
  sampling::BucketConfig bucket;
  schedule::ScheduleConfig schedule;
  schedule::ScaleConfig scale;
  BatchLimit limit;
  schedule::LrScaling scaling;
  std::string optimizer;
  int64_t seed = 0;
  /// The weight of each dataset, or nothing if all are 1.
  std::vector<double> weights;
};

/// How a run's data is batched, and the learning rate of each step.
struct Plan {
  PlanOptions options;
  int64_t lanes = 1;
  /// The global batch is in the unit that the config uses: samples, tokens or seconds.
  int64_t global_batch = 0;
  sampling::Buckets buckets;
  /// The share of a batch that is padding, and how full the mean batch is, each from 0 to 1.
  double padding = 0;
  double batch_fill = 0;
  schedule::Schedule schedule;

  /// Keeps the bucket edges in `progress`, or chooses them if there are none, as for a new run.
  static Plan make(const PlanOptions& options, const sampling::LengthHistogram& histogram,
                   const Progress& progress);
  [[nodiscard]] std::vector<Warning> warnings() const;
  [[nodiscard]] sampling::Sampler::Options sampler_options(int64_t rank, int64_t ranks) const;
};

/// A run's plan and how far it has got, whether the run is new or resumed.
struct RunState {
  Progress progress;
  Plan plan;
  /// Whether the run has no training or validation left to do.
  bool finished = false;
  /// A line for the banner, if the run has resumed with another batch.
  std::string batch_change_text;

  /// Resumes from a checkpoint that was written under `old`, whose weights gave an epoch `old_histogram`. If
  /// the batch has changed, the rest of the epoch is partitioned among the lanes again, and the learning rate
  /// schedule is adapted. Throws InputError if the run cannot resume under `options`.
  static RunState resume(const Progress& saved, const PlanOptions& old,
                         const sampling::LengthHistogram& old_histogram, const PlanOptions& options,
                         const sampling::LengthHistogram& histogram);
};

/// The state in which a launch on a given number of nodes and ranks would begin.
struct LaunchPlan {
  int64_t nodes = 1;
  int64_t ranks = 1;
  RunState state;
  std::vector<Warning> warnings;
};

}  // namespace dtrain::run
