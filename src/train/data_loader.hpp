#pragma once

#include "dtrain/loader/thread_pool.hpp"
#include "dtrain/run/dataset_info.hpp"
#include "dtrain/run/plan.hpp"
#include "dtrain/step/batch_runner.hpp"
#include "dtrain/telemetry/time_breakdown.hpp"

namespace dtrain::train {

/// When, by which thread and at what cost a lane's batch was loaded.
struct BatchTiming {
  telemetry::LoaderStats stats;
  Stopwatch since_start;
  int32_t thread = 0;
};

/// This rank's work for one step.
struct StepInput {
  sampling::StepPlan plan;
  /// One batch for each of the plan's lanes, in host memory.
  std::vector<Batch> batches;
  std::vector<BatchTiming> timings;
  /// An error that prevents this step, such as a failed read. `Replica::run_lanes` throws it on all ranks.
  std::exception_ptr failure;
};

/// Returns how to collate a training batch. On a GPU a batch is padded to its bucket's edge, because few
/// shapes gain more there than the padding costs.
Collation training_collation(const device::Device& device, const sampling::Buckets& buckets, int64_t bucket,
                             std::optional<RandomKey> epoch);

/// Prefetches training batches: the ranks agree on a few steps in advance, and a thread pool loads them.
class DataLoader {
 public:
  struct Options {
    int64_t prefetch = 1;
    device::Device device;
    loader::ImageCache* cache = nullptr;
    /// How long the run trains without mosaic augmentation at its end.
    Duration mosaic_off;
  };

  /// Starts at the step after `state`'s. The references must outlive the loader. All ranks must call it.
  DataLoader(Options options, sampling::BucketIndex index, const run::RunState& state,
             const run::DatasetInfo& train, const Task& task, loader::ThreadPool& workers,
             const mpi::Group& group);

  /// Waits for the next step's batches. Collective: all ranks must call it.
  StepInput next();

 private:
  using Loaded = std::pair<Batch, BatchTiming>;

  struct Pending {
    sampling::StepPlan plan;
    std::vector<std::future<Loaded>> batches;
  };

  std::future<Loaded> load(const sampling::LanePlan& lane, RandomKey epoch);

  Options options_;
  const run::Plan& plan_;
  const run::DatasetInfo& train_;
  const Task& task_;
  loader::ThreadPool& workers_;
  mpi::Group group_;
  sampling::Sampler sampler_;
  int64_t next_step_;
  std::deque<Pending> pending_;
};

}  // namespace dtrain::train
