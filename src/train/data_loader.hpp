#pragma once

#include <exception>

#include "dtrain/loader/thread_pool.hpp"
#include "dtrain/mpi/group.hpp"
#include "dtrain/sampling/sampler.hpp"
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
    sampling::Sampler::Options sampler;
    sampling::Position start;
    std::vector<sampling::EpochPartition> closed_partitions;
    int64_t last_step = 0;
    int64_t prefetch = 1;
    device::Device device;
    loader::ImageCache* cache = nullptr;
    const TaskKind* kind = nullptr;
    /// The number of steps at the end of the run that use no mosaic augmentation.
    int64_t mosaic_off_steps = 0;
  };

  /// The buckets, task, data and workers must outlive the loader. Collective: all ranks must call it.
  DataLoader(const Options& options, sampling::BucketIndex index, const sampling::Buckets& buckets,
             const Task& task, const Dataset& data, loader::ThreadPool& workers, const mpi::Group& group);

  /// Waits for the next step's batches. Collective.
  StepInput next();

 private:
  using Loaded = std::pair<Batch, BatchTiming>;

  struct Pending {
    sampling::StepPlan plan;
    std::vector<std::future<Loaded>> batches;
  };

  std::future<Loaded> load(const sampling::LanePlan& lane, RandomKey epoch);

  Options options_;
  const sampling::Buckets& buckets_;
  const Task& task_;
  const Dataset& data_;
  loader::ThreadPool& workers_;
  mpi::Group group_;
  sampling::Sampler sampler_;
  int64_t next_step_;
  std::deque<Pending> pending_;
};

}  // namespace dtrain::train
