#pragma once

#include <deque>
#include <exception>
#include <future>
#include <optional>
#include <vector>

#include "dtrain/loader/workers.hpp"
#include "dtrain/mpi/world.hpp"
#include "dtrain/sampling/sampler.hpp"
#include "dtrain/tasks/task.hpp"

namespace dtrain {

/// This rank's work for one step.
struct Step {
  StepPlan plan;
  /// One for each of the plan's lanes, on the host.
  std::vector<Batch> batches;
  /// Why the step cannot be taken, as when reading failed. It is thrown where the other ranks will hear of
  /// it.
  std::exception_ptr failure;
};

/// Reads and collates the samples at `positions` on a worker. With none, the batch is empty.
std::future<Batch> load_batch(Workers& workers, const Task& task, const Dataset& data,
                              std::vector<int64_t> positions, std::optional<RandomKey> augmentation);

/// Keeps a constant number of steps agreed and on their way through the workers.
class Feed {
 public:
  struct Options {
    Sampler::Options sampler;
    Position start;
    std::vector<Deal> closed_deals;
    int64_t last_step = 0;
    int64_t ahead = 1;
  };

  /// The task, the data and the workers must outlive it. Collective.
  Feed(const Options& options, Deck deck, const Buckets& buckets, const Task& task, const Dataset& data,
       Workers& workers, const Group& group);

  /// Collective.
  Step next();

 private:
  struct Pending {
    StepPlan plan;
    std::vector<std::future<Batch>> batches;
  };

  Options options_;
  const Task& task_;
  const Dataset& data_;
  Workers& workers_;
  Group agreement_;
  Sampler sampler_;
  int64_t agreed_;
  std::deque<Pending> pending_;
};

}  // namespace dtrain
