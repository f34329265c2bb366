#pragma once

#include <functional>
#include <span>
#include <vector>

#include "dtrain/sampling/buckets.hpp"
#include "dtrain/sampling/deal.hpp"

namespace dtrain {

/// How far a run has come.
struct Position {
  /// Steps taken in all.
  int64_t step = 0;
  /// The epoch of the last step, and the steps taken in it.
  int64_t epoch = 0;
  int64_t epoch_step = 0;

  bool operator==(const Position&) const = default;
};

struct LanePlan {
  int64_t lane = 0;
  int64_t bucket = 0;
  /// Positions in the dataset. There may be none.
  std::vector<int64_t> samples;

  bool operator==(const LanePlan&) const = default;
};

/// What this rank's lanes train on in one step.
struct StepPlan {
  /// Where the run is once the step is taken.
  Position position;
  std::vector<LanePlan> lanes;

  bool operator==(const StepPlan&) const = default;
};

/// The sampler's two needs of the other ranks. The defaults suit a process that holds every lane.
struct Peers {
  /// Replaces each value by its maximum over the ranks.
  std::function<void(std::span<int64_t>)> max = [](std::span<int64_t>) {};
  /// Runs work whose failure on one rank is to stop all.
  std::function<void(const std::function<void()>&)> together = [](const auto& work) { work(); };
};

/// The endless sequence of steps, for some of the lanes. It depends on the seed, the deck and the number
/// of lanes alone, and on when those changed.
class Sampler {
 public:
  struct Options {
    int64_t seed = 0;
    int64_t lanes = 1;
    /// The lanes that this rank runs: at least one.
    Range mine = {.begin = 0, .end = 1};
    bool agree = true;
  };

  /// Goes on from `start`, whose epoch has had the `closed` deals before this one.
  Sampler(Deck deck, Buckets buckets, Options options, Peers peers = {}, Position start = {},
          std::span<const Deal> closed = {});

  /// The deal that a sampler with these arguments is in, closed at `at`. It needs only each bucket's
  /// `totals`.
  static Deal close_deal(const std::vector<int64_t>& totals, const Buckets& buckets, const Options& options,
                         Position at, std::span<const Deal> closed);

  /// Agrees with the other ranks on the next step. Collective.
  StepPlan next();

 private:
  struct Lane {
    Hand hand;
    std::vector<int64_t> used;
    /// The steps left in each bucket, by this lane's own draws.
    std::vector<int64_t> steps_left;
  };

  void begin_deal(int64_t epoch, std::span<const Deal> closed);
  [[nodiscard]] std::vector<int64_t> agree() const;
  StepPlan take(std::span<const int64_t> agreed);

  Deck deck_;
  Buckets buckets_;
  Options options_;
  Peers peers_;
  Position position_;
  RandomKey epoch_key_;
  std::vector<Lane> lanes_;
};

}  // namespace dtrain
