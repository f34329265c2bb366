#pragma once

#include <functional>
#include <span>
#include <vector>

#include "dtrain/sampling/buckets.hpp"
#include "dtrain/sampling/partition.hpp"

namespace dtrain::sampling {

/// How far a run has come.
struct Position {
  /// The number of steps since the run began.
  int64_t step = 0;
  /// The epoch that the latest step was in, and the number of steps taken in that epoch.
  int64_t epoch = 0;
  int64_t epoch_step = 0;

  bool operator==(const Position&) const = default;
};

struct LanePlan {
  int64_t lane = 0;
  int64_t bucket = 0;
  /// The dataset positions of the lane's batch. The batch may be empty.
  std::vector<int64_t> samples;
  /// The same samples as `LaneIndices` numbers them, which tells apart the uses of one sample in an epoch.
  std::vector<int64_t> uses;

  bool operator==(const LanePlan&) const = default;
};

/// What this rank's lanes train on in one step.
struct StepPlan {
  /// The run's position after this step.
  Position position;
  std::vector<LanePlan> lanes;

  bool operator==(const StepPlan&) const = default;
};

/// The collective operations that the sampler needs. The defaults suit one process that runs every lane.
struct Collectives {
  /// Replaces each value by its maximum over the ranks.
  std::function<void(std::span<int64_t>)> all_reduce_max = [](std::span<int64_t>) {};
  /// Runs a function on every rank. If the function throws on one rank, all ranks throw.
  std::function<void(const std::function<void()>&)> run_on_all = [](const auto& work) { work(); };
};

/// Yields the batches of this rank's lanes, step after step, across epochs. The batches never depend on the
/// rank count: only on the seed, the data, the buckets and the lane count, and on when any of those changed.
class Sampler {
 public:
  struct Options {
    int64_t seed = 0;
    int64_t lanes = 1;
    /// The lanes that this rank runs. A rank with none still takes part in the agreement.
    Range local_lanes = {.begin = 0, .end = 1};
    bool agree = true;
  };

  /// Resumes at `start`. `closed` lists the earlier partitions of that epoch, if the batch changed within it.
  Sampler(BucketIndex index, Buckets buckets, Options options, Collectives collectives = {},
          Position start = {}, std::span<const EpochPartition> closed = {});

  /// Returns the partition that a sampler with these arguments would be in, closed at `at`. It reads no data:
  /// `totals`, the number of samples in each bucket, is enough.
  static EpochPartition close_partition(const std::vector<int64_t>& totals, const Buckets& buckets,
                                        const Options& options, Position at,
                                        std::span<const EpochPartition> closed);

  /// Agrees with the other ranks on the next step's bucket. Collective: all ranks must call it.
  StepPlan next();

 private:
  struct Lane {
    int64_t number = 0;
    LaneIndices indices;
    std::vector<int64_t> used;
    /// The steps left in each bucket, counted down by this lane's own draws.
    std::vector<int64_t> steps_left;
  };

  void begin_partition(int64_t epoch, std::span<const EpochPartition> closed);
  [[nodiscard]] std::vector<int64_t> agree_on_steps_left() const;
  StepPlan take_step(std::span<const int64_t> agreed);

  BucketIndex index_;
  int64_t positions_ = index_.size();
  Buckets buckets_;
  Options options_;
  Collectives collectives_;
  Position position_;
  /// Each bucket's samples and steps in the present partition.
  std::vector<int64_t> samples_;
  std::vector<int64_t> steps_;
  std::vector<Lane> lanes_;
};

}  // namespace dtrain::sampling
