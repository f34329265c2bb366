#pragma once

#include <exception>

#include "dtrain/loader/workers.hpp"
#include "dtrain/mpi/group.hpp"
#include "dtrain/sampling/sampler.hpp"
#include "dtrain/step/batch_runner.hpp"
#include "dtrain/telemetry/account.hpp"

namespace dtrain {

/// When, by which thread and at what cost a lane's batch was loaded.
struct Loading {
  Load load;
  Stopwatch begun;
  int32_t thread = 0;
};

/// This rank's work for one step.
struct StepInput {
  StepPlan plan;
  /// One batch for each of the plan's lanes, in host memory.
  std::vector<Batch> batches;
  std::vector<Loading> loadings;
  /// An error that prevents this step, such as a failed read. `Replica::run_lanes` throws it on all ranks.
  std::exception_ptr failure;
};

/// Returns how to collate a training batch. On a GPU a batch is padded to its bucket's edge, because few
/// shapes gain more there than the padding costs.
Collation training_collation(const device::Device& device, const Buckets& buckets, int64_t bucket,
                             std::optional<RandomKey> epoch);

/// Prefetches training batches: the ranks agree on a few steps in advance, and a thread pool loads them.
class Feed {
 public:
  struct Options {
    Sampler::Options sampler;
    Position start;
    std::vector<Deal> closed_deals;
    int64_t last_step = 0;
    int64_t ahead = 1;
    device::Device device;
    PictureCache* cache = nullptr;
    const TaskKind* kind = nullptr;
    /// The number of steps at the end of the run that use no mosaic augmentation.
    int64_t closing_steps = 0;
  };

  /// The buckets, task, data and workers must outlive the loader. Collective: all ranks must call it.
  Feed(const Options& options, Deck deck, const Buckets& buckets, const Task& task, const Dataset& data,
       Workers& workers, const Group& group);

  /// Waits for the next step's batches. Collective.
  StepInput next();

 private:
  using Loaded = std::pair<Batch, Loading>;

  struct Pending {
    StepPlan plan;
    std::vector<std::future<Loaded>> batches;
  };

  std::future<Loaded> load(const LanePlan& lane, RandomKey epoch);

  Options options_;
  const Buckets& buckets_;
  const Task& task_;
  const Dataset& data_;
  Workers& workers_;
  Group agreement_;
  Sampler sampler_;
  int64_t agreed_;
  std::deque<Pending> pending_;
};

}  // namespace dtrain
