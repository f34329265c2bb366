#pragma once

#include <deque>
#include <exception>
#include <future>
#include <optional>
#include <vector>

#include "dtrain/device/device.hpp"
#include "dtrain/loader/workers.hpp"
#include "dtrain/mpi/world.hpp"
#include "dtrain/sampling/sampler.hpp"
#include "dtrain/step/batch_runner.hpp"
#include "dtrain/tasks/task.hpp"
#include "dtrain/telemetry/account.hpp"

namespace dtrain {

/// How a lane's batch came to be.
struct Loading {
  Load load;
  Stopwatch begun;
  int32_t thread = 0;
};

/// This rank's work for one step.
struct StepInput {
  StepPlan plan;
  /// One for each of the plan's lanes, on the host.
  std::vector<Batch> batches;
  std::vector<Loading> loadings;
  /// Why the step cannot be taken, as when reading failed. It is thrown where the other ranks will hear of
  /// it.
  std::exception_ptr failure;
};

/// How a training batch from a bucket is made. Only a GPU gains more from few shapes than padding costs it.
Collation training_collation(const device::Device& device, const Buckets& buckets, int64_t bucket,
                             std::optional<RandomKey> epoch);

/// Keeps a constant number of steps agreed and on their way through the workers.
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
    /// The steps at the end that have no mosaic.
    int64_t closing_steps = 0;
  };

  /// The buckets, the task, the data and the workers must outlive it. Collective.
  Feed(const Options& options, Deck deck, const Buckets& buckets, const Task& task, const Dataset& data,
       Workers& workers, const Group& group);

  /// Collective.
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
