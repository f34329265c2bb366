#include "dtrain/sampling/sampler.hpp"

#include "dtrain/core/error.hpp"

namespace dtrain::sampling {
namespace {

/// Draws a bucket with probability proportional to its remaining steps, so that all buckets run out together.
int64_t draw_bucket(std::span<const int64_t> steps_left, const Sampler::Options& options, Position at,
                    int64_t lane) {
  const RandomKey key = epoch_key(options.seed, at.epoch).with("bucket").with(at.epoch_step);
  int64_t ticket = RandomGenerator(options.agree ? key : key.with(lane)).below(sum(steps_left));
  int64_t bucket = 0;
  while (ticket >= steps_left[bucket]) ticket -= steps_left[bucket++];
  return bucket;
}

int64_t steps_of(std::span<const EpochPartition> closed) {
  int64_t steps = 0;
  for (const EpochPartition& one : closed) steps += one.steps;
  return steps;
}

void check_within_epoch(int64_t step, int64_t steps) {
  if (step <= steps) return;
  throw InputError("the checkpoint is at step {} of its epoch, but that has only {}. It is damaged.", step,
                   steps);
}

}  // namespace

Sampler::Sampler(BucketIndex index, Buckets buckets, Options options, Collectives collectives, Position start,
                 std::span<const EpochPartition> closed)
    : index_(std::move(index)),
      buckets_(std::move(buckets)),
      options_(options),
      collectives_(std::move(collectives)) {
  begin_partition(start.epoch, closed);
  check_within_epoch(start.epoch_step, position_.epoch_step + sum(lanes_.front().steps_left));
  // Replay the steps already taken. Each draw lowers one agreed count by one, so no all-reduce is needed.
  while (position_.epoch_step < start.epoch_step) take_step(std::vector(lanes_.front().steps_left));
  position_ = start;
}

EpochPartition Sampler::close_partition(const std::vector<int64_t>& totals, const Buckets& buckets,
                                        const Options& options, Position at,
                                        std::span<const EpochPartition> closed) {
  const std::vector<int64_t> remaining = remaining_after(closed, totals);
  const std::vector<int64_t> steps = buckets.steps_per_epoch(remaining, options.lanes);
  const int64_t first = steps_of(closed);
  check_within_epoch(at.epoch_step, first + sum(steps));
  EpochPartition present{.seed = options.seed, .lanes = options.lanes, .steps = at.epoch_step - first};
  std::vector<int64_t> steps_left;
  for (int64_t lane = 0; lane < options.lanes; ++lane) {
    if (lane == 0 || !options.agree) {
      steps_left = steps;
      for (int64_t step = first; step < at.epoch_step; ++step) {
        --steps_left[draw_bucket(steps_left, options, {.epoch = at.epoch, .epoch_step = step}, lane)];
      }
    }
    std::vector<int64_t>& cursors = present.cursors.emplace_back(steps.size());
    for (size_t b = 0; b < steps.size(); ++b) {
      if (steps[b] == 0) continue;
      // This must match `take_step`, which spreads a lane's samples evenly, with the larger batches first.
      const int64_t samples = split_range(remaining[b], lane, options.lanes).size();
      const int64_t taken = steps[b] - steps_left[b];
      cursors[b] = (taken * (samples / steps[b])) + std::min(taken, samples % steps[b]);
    }
  }
  return present;
}

StepPlan Sampler::next() {
  std::vector<int64_t> agreed = agree_on_steps_left();
  if (sum(agreed) == 0) {
    begin_partition(position_.epoch + 1, {});
    agreed = agree_on_steps_left();
  }
  return take_step(agreed);
}

void Sampler::begin_partition(int64_t epoch, std::span<const EpochPartition> closed) {
  position_.epoch = epoch;
  position_.epoch_step = steps_of(closed);
  const std::vector<int64_t> steps =
      buckets_.steps_per_epoch(remaining_after(closed, index_.totals()), options_.lanes);
  std::vector<EpochPartition> partitions(closed.begin(), closed.end());
  partitions.push_back({.seed = options_.seed, .lanes = options_.lanes});
  lanes_.clear();
  collectives_.run_on_all([&] {
    for (LaneIndices& indices : partition_epoch(index_, epoch, partitions, options_.local_lanes)) {
      lanes_.push_back(
          {.indices = std::move(indices), .used = std::vector<int64_t>(steps.size()), .steps_left = steps});
    }
  });
}

std::vector<int64_t> Sampler::agree_on_steps_left() const {
  std::vector<int64_t> message(buckets_.size());
  for (const Lane& lane : lanes_) {
    for (int64_t b = 0; b < buckets_.size(); ++b) {
      const int64_t needed = ceil_div(std::ssize(lane.indices[b]) - lane.used[b], buckets_.capacity(b));
      message[b] = std::max(message[b], options_.agree ? needed : lane.steps_left[b]);
    }
  }
  // Check that all ranks are at the same step: max(digest) is -max(-digest) only if all digests are equal.
  const RandomKey key = epoch_key(options_.seed, position_.epoch);
  const auto digest = static_cast<int64_t>(key.with(position_.step).with(position_.epoch_step).bits() >> 1);
  message.push_back(digest);
  message.push_back(-digest);
  collectives_.all_reduce_max(message);
  if (message[buckets_.size()] != -message.back()) {
    collectives_.run_on_all([&] {
      throw Error("the ranks have drifted apart before step {}. Check that every node runs the same dtrain.",
                  position_.step + 1);
    });
  }
  message.resize(buckets_.size());
  return message;
}

StepPlan Sampler::take_step(std::span<const int64_t> agreed) {
  const Position before = position_;
  ++position_.step;
  ++position_.epoch_step;
  StepPlan plan{.position = position_, .lanes = {}};
  int64_t number = options_.local_lanes.begin;
  for (Lane& lane : lanes_) {
    const std::span<const int64_t> steps_left = options_.agree ? agreed : lane.steps_left;
    const int64_t b = draw_bucket(steps_left, options_, before, number);
    // Take an even share of the bucket's remaining samples, so that no epoch ends with tiny batches.
    const int64_t count = ceil_div(std::ssize(lane.indices[b]) - lane.used[b], steps_left[b]);
    const auto first = lane.indices[b].begin() + lane.used[b];
    plan.lanes.push_back({.lane = number++, .bucket = b, .samples = {first, first + count}});
    lane.used[b] += count;
    --lane.steps_left[b];
  }
  return plan;
}

}  // namespace dtrain::sampling
