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

/// Returns how many of its `share` of a bucket's samples a lane uses in the first `taken` of the bucket's
/// `steps`. The samples are dealt to the steps in turn, so no epoch ends with tiny batches. Where lanes share
/// a global batch, each goes on from the step at which the lane before it stopped, so that no step exceeds
/// it.
int64_t samples_used(const Buckets& buckets, Range share, int64_t steps, int64_t taken) {
  const auto used_below = [&](int64_t end) { return (end / steps * taken) + std::min(end % steps, taken); };
  return buckets.is_shared() ? used_below(share.end) - used_below(share.begin) : used_below(share.size());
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
      const Range share = split_range(remaining[b], lane, options.lanes);
      cursors[b] = samples_used(buckets, share, steps[b], steps[b] - steps_left[b]);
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
  samples_ = remaining_after(closed, index_.totals());
  steps_ = buckets_.steps_per_epoch(samples_, options_.lanes);
  std::vector<EpochPartition> partitions(closed.begin(), closed.end());
  partitions.push_back({.seed = options_.seed, .lanes = options_.lanes});
  lanes_.clear();
  // A rank with no lane follows the first, to keep count of the steps.
  const Range followed = options_.local_lanes.size() > 0 ? options_.local_lanes : Range{.begin = 0, .end = 1};
  collectives_.run_on_all([&] {
    for (LaneIndices& indices : partition_epoch(index_, epoch, partitions, followed)) {
      lanes_.push_back({.number = followed.begin + std::ssize(lanes_),
                        .indices = std::move(indices),
                        .used = std::vector<int64_t>(steps_.size()),
                        .steps_left = steps_});
    }
  });
}

std::vector<int64_t> Sampler::agree_on_steps_left() const {
  std::vector<int64_t> message(buckets_.size());
  for (const Lane& lane : lanes_) {
    for (int64_t b = 0; b < buckets_.size(); ++b) {
      const int64_t needed = ceil_div(std::ssize(lane.indices[b]) - lane.used[b], buckets_.capacity(b));
      message[b] =
          std::max(message[b], options_.agree && !buckets_.is_shared() ? needed : lane.steps_left[b]);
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
  for (Lane& lane : lanes_) {
    const std::span<const int64_t> steps_left = options_.agree ? agreed : lane.steps_left;
    const int64_t b = draw_bucket(steps_left, options_, before, lane.number);
    const Range share = split_range(samples_[b], lane.number, options_.lanes);
    const int64_t used = samples_used(buckets_, share, steps_[b], steps_[b] - --lane.steps_left[b]);
    const auto all = lane.indices[b].begin();
    LanePlan batch{.lane = lane.number, .bucket = b, .uses = {all + lane.used[b], all + used}};
    batch.samples = batch.uses;
    for (int64_t& sample : batch.samples) sample %= positions_;
    plan.lanes.push_back(std::move(batch));
    lane.used[b] = used;
  }
  plan.lanes.resize(options_.local_lanes.size());
  return plan;
}

}  // namespace dtrain::sampling
