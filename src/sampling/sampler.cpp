#include "dtrain/sampling/sampler.hpp"

#include <algorithm>

#include "dtrain/core/error.hpp"

namespace dtrain {
namespace {

/// A bucket, with a chance in proportion to the steps it has left, so that all run out together.
int64_t draw(std::span<const int64_t> steps_left, RandomKey key) {
  int64_t ticket = Generator(key).below(sum(steps_left));
  int64_t bucket = 0;
  while (ticket >= steps_left[bucket]) ticket -= steps_left[bucket++];
  return bucket;
}

}  // namespace

Sampler::Sampler(Deck deck, Buckets buckets, Options options, Peers peers, Position start)
    : deck_(std::move(deck)), buckets_(std::move(buckets)), options_(options), peers_(std::move(peers)) {
  begin_epoch(start.epoch);
  if (start.epoch_step > sum(lanes_.front().steps_left)) {
    throw InputError("the checkpoint is at step {} of its epoch, but an epoch has only {}. It is damaged.",
                     start.epoch_step, sum(lanes_.front().steps_left));
  }
  // The agreed counts fall by one with each draw, so the steps already taken replay with no message.
  while (position_.epoch_step < start.epoch_step) take(std::vector(lanes_.front().steps_left));
  position_ = start;
}

StepPlan Sampler::next() {
  std::vector<int64_t> agreed = agree();
  if (sum(agreed) == 0) {
    begin_epoch(position_.epoch + 1);
    agreed = agree();
  }
  return take(agreed);
}

void Sampler::begin_epoch(int64_t epoch) {
  position_.epoch = epoch;
  position_.epoch_step = 0;
  epoch_key_ = RandomKey(options_.seed).with("epoch").with(epoch);
  const std::vector<int64_t> steps = buckets_.steps(deck_.totals(), options_.lanes);
  lanes_.clear();
  peers_.together([&] {
    for (Hand& hand : deal(deck_, epoch_key_, options_.lanes, options_.mine)) {
      lanes_.push_back(
          {.hand = std::move(hand), .used = std::vector<int64_t>(steps.size()), .steps_left = steps});
    }
  });
}

std::vector<int64_t> Sampler::agree() const {
  std::vector<int64_t> message(buckets_.size());
  for (const Lane& lane : lanes_) {
    for (int64_t b = 0; b < buckets_.size(); ++b) {
      const int64_t needed = ceil_div(std::ssize(lane.hand[b]) - lane.used[b], buckets_.capacity(b));
      message[b] = std::max(message[b], options_.agree ? needed : lane.steps_left[b]);
    }
  }
  // The maxima of a digest and of its negative match only if all ranks sent the same digest.
  const auto digest =
      static_cast<int64_t>(epoch_key_.with(position_.step).with(position_.epoch_step).bits() >> 1);
  message.push_back(digest);
  message.push_back(-digest);
  peers_.max(message);
  if (message[buckets_.size()] != -message.back()) {
    peers_.together([&] {
      throw Error("the ranks have drifted apart before step {}. Check that every node runs the same dtrain.",
                  position_.step + 1);
    });
  }
  message.resize(buckets_.size());
  return message;
}

StepPlan Sampler::take(std::span<const int64_t> agreed) {
  const RandomKey key = epoch_key_.with("bucket").with(position_.epoch_step);
  ++position_.step;
  ++position_.epoch_step;
  StepPlan plan{.position = position_, .lanes = {}};
  int64_t number = options_.mine.begin;
  for (Lane& lane : lanes_) {
    const std::span<const int64_t> steps_left = options_.agree ? agreed : lane.steps_left;
    const int64_t b = draw(steps_left, options_.agree ? key : key.with(number));
    // An even share of what is left, so that no epoch ends in scraps.
    const int64_t count = ceil_div(std::ssize(lane.hand[b]) - lane.used[b], steps_left[b]);
    const auto first = lane.hand[b].begin() + lane.used[b];
    plan.lanes.push_back({.lane = number++, .bucket = b, .samples = {first, first + count}});
    lane.used[b] += count;
    --lane.steps_left[b];
  }
  return plan;
}

}  // namespace dtrain
