#include <gtest/gtest.h>

#include <algorithm>
#include <thread>

#include "dtrain/core/arithmetic.hpp"
#include "dtrain/core/random.hpp"
#include "dtrain/mpi/async_collectives.hpp"
#include "ranks.hpp"

namespace dtrain::mpi {
namespace {

/// More floats than are in flight at once, so that the ranks must keep passing data on.
constexpr size_t kManyFloats = 5'000'000;

/// A collective of random kind and size, whose inputs every rank can work out.
class RandomCollective {
 public:
  RandomCollective(RandomGenerator& random, const Group& group)
      : group_(group),
        kind_(static_cast<Kind>(random.below(3))),
        factor_(1 + random.below(1000)),
        values_(random.below(int64_t{1} << random.below(20))) {
    for (int64_t i = 0; i < std::ssize(values_); ++i) values_[i] = input(group.rank(), i);
  }

  void start(AsyncCollectives& collectives) {
    if (kind_ == Kind::all_reduce) collectives.start_all_reduce(std::span(values_));
    if (kind_ == Kind::reduce_scatter) collectives.start_reduce_scatter(std::span(values_));
    if (kind_ == Kind::all_gather) collectives.start_all_gather(std::span(values_));
  }

  [[nodiscard]] int64_t wrong_values() const {
    int64_t wrong = 0;
    for (int owner = 0; owner < group_.size(); ++owner) {
      if (kind_ == Kind::reduce_scatter && owner != group_.rank()) continue;
      const Range part = split_range(std::ssize(values_), owner, group_.size());
      for (int64_t i = part.begin; i < part.end; ++i) wrong += values_[i] == expected(owner, i) ? 0 : 1;
    }
    return wrong;
  }

 private:
  enum class Kind : uint8_t { all_reduce, reduce_scatter, all_gather };

  [[nodiscard]] int64_t input(int rank, int64_t i) const { return (factor_ + i) << (8 * rank); }

  [[nodiscard]] int64_t expected(int owner, int64_t i) const {
    return kind_ == Kind::all_gather ? input(owner, i) : input(0, i) + input(1, i) + input(2, i);
  }

  const Group& group_;
  Kind kind_;
  int64_t factor_;
  std::vector<int64_t> values_;
};

TEST(AsyncCollectives, AnyMixInFlightGivesTheDefinedResultsHoweverEachRankPolls) {
  const Group& group = test_world().all();
  AsyncCollectives collectives(group);
  for (int seed = 0; seed < 8; ++seed) {
    RandomGenerator shared{RandomKey(seed)};
    RandomGenerator own(RandomKey(seed).with(group.rank()));
    std::vector<RandomCollective> mix;
    for (int64_t left = seed == 0 ? 300 : 1 + shared.below(30); left > 0; --left) {
      mix.emplace_back(shared, group);
    }
    for (RandomCollective& collective : mix) {
      collective.start(collectives);
      if (own.below(3) == 0) collectives.poll();
      if (shared.below(20) == 0) group.run_on_all([] {});
    }
    collectives.wait();
    for (const RandomCollective& collective : mix) EXPECT_EQ(collective.wrong_values(), 0) << "seed " << seed;
  }
}

TEST(AsyncCollectives, EveryRankGetsTheSameBitsOfASumThatRounds) {
  const Group& group = test_world().all();
  AsyncCollectives collectives(group);
  RandomGenerator random(RandomKey(0).with(group.rank()));
  for (const size_t count : {1, 512, 513, 10'000, 1'000'003}) {
    std::vector<float> values(count);
    std::ranges::generate(values, [&] { return static_cast<float>(random.uniform()); });
    collectives.start_all_reduce(std::span(values));
    collectives.wait();
    std::vector<float> roots = values;
    group.broadcast(std::as_writable_bytes(std::span(roots)));
    EXPECT_TRUE(values == roots) << count << " values";
  }
}

TEST(AsyncCollectives, AdvanceWhileARankWaitsInAGroup) {
  const Group& group = test_world().all();
  AsyncCollectives collectives(group);
  std::vector<float> values(kManyFloats, 1);
  collectives.start_all_reduce(std::span(values));
  // Rank 0 reaches the broadcast only if the others pass data on while they wait in it.
  if (group.is_root()) collectives.wait();
  EXPECT_EQ(group.broadcast(group.is_root() ? "summed" : ""), "summed");
  collectives.wait();
  EXPECT_EQ(std::ranges::count(values, 3), kManyFloats);
}

TEST(AsyncCollectives, AreLeftAloneByAnotherThreadsWaits) {
  const Group& group = test_world().all();
  const Group background = group.duplicate();
  AsyncCollectives collectives(group);
  std::vector<float> values(kManyFloats, 1);
  collectives.start_all_reduce(std::span(values));
  std::thread([&] {
    for (int i = 0; i < 20; ++i) background.run_on_all([] {});
  }).join();
  EXPECT_EQ(std::ranges::count(values, 1), kManyFloats);
  collectives.wait();
  EXPECT_EQ(std::ranges::count(values, 3), kManyFloats);
}

}  // namespace
}  // namespace dtrain::mpi
