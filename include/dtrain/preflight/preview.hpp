#pragma once

#include "dtrain/preflight/memory.hpp"
#include "dtrain/report/estimate.hpp"
#include "dtrain/report/loader_sizing.hpp"
#include "dtrain/run/dataset_info.hpp"
#include "dtrain/run/plan.hpp"
#include "dtrain/sampling/simulation.hpp"

namespace dtrain::preflight {

/// The settings of a preview that are the same for launches of every size.
struct PreviewOptions {
  /// Whether the run would be on GPUs, where batches are padded to fewer distinct shapes.
  bool on_gpus = false;
  TaskKind::Metric metric;
  /// The value of valid.every, if the run has a validation set.
  std::optional<Duration> validate_every;
  Duration save_every;
  std::optional<int64_t> threads;
  int64_t bytes_per_gradient = 0;
};

/// What a launch on one number of nodes would do.
struct Preview : run::LaunchPlan {
  sampling::EpochSimulation batches;
  /// The fields of the launch's `start` event that need no device and no model.
  Json start;
  /// The steps that are left, with their validations and saves.
  report::Workload workload;
  /// The caller sets the estimate, if it has an earlier run's timings.
  std::optional<report::Estimate> estimate;
  /// The caller sets these too, if it has measured the model. There is a remedy only if memory is short.
  std::optional<MemoryEstimate> memory;
  std::optional<MemoryRemedy> remedy;
};

/// Simulates the batches of each launch with the real sampler, but with no MPI, device or model.
std::vector<Preview> preview_launches(std::span<const run::LaunchPlan> launches,
                                      const run::DatasetInfo& train, const PreviewOptions& options);

/// The output of `dtrain plan`.
struct PlanReport {
  struct Refusal {
    int64_t nodes = 0;
    std::string message;
  };

  const run::DatasetInfo& train;
  /// The run's folder, the checkpoint to resume from, and the run that --from names. Each may be empty.
  fs::path dir;
  fs::path checkpoint;
  fs::path timed_run;
  std::optional<report::LoaderSizing> loader;
  std::vector<Preview> previews;
  /// The node counts on which the run would not start.
  std::vector<Refusal> refusals;
  /// Whether to list the learning rate of every step.
  bool with_rates = false;
  bool on_gpus = false;
  /// The bytes that a rank may use, and the words that say where that figure is from.
  int64_t capacity = 0;
  std::string capacity_source;
  /// Why there is no estimate of memory, if the model could not be built or run.
  std::string why_no_memory;

  void print_text() const;
  void print_json() const;
};

}  // namespace dtrain::preflight
