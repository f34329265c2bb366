#include "mpi/exchanges.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <deque>

#include "dtrain/core/random.hpp"

namespace dtrain::mpi {
namespace {

using RankValues = std::vector<std::vector<int64_t>>;

/// Runs all ranks' exchanges with the strictest sends that MPI allows, which end only once they are received.
class SimulatedRanks {
 public:
  explicit SimulatedRanks(RankValues inputs) : values(std::move(inputs)), values_sent(values.size()) {}

  RankValues values;
  std::vector<int64_t> values_sent;

  void run(Stripe stripe) {
    const auto ranks = static_cast<int>(values.size());
    for (; stripe.offset < ceil_div(stripe.count, ranks); stripe.offset += stripe.width) {
      left_.clear();
      for (int rank = 0; rank < ranks; ++rank) {
        const std::vector<Exchange> exchanges = exchanges_of(stripe, rank, ranks);
        left_.emplace_back(exchanges.begin(), exchanges.end());
      }
      for (bool moved = true; moved;) {
        moved = false;
        for (int rank = 0; rank < ranks; ++rank) moved |= deliver_from(rank, stripe.width);
      }
      for (const std::deque<Exchange>& exchanges : left_) ASSERT_TRUE(exchanges.empty()) << "a deadlock";
    }
  }

 private:
  bool deliver_from(int rank, int64_t width) {
    if (left_[rank].empty()) return false;
    Exchange& out = left_[rank].front();
    if (out.sent.size() == 0 && out.received.size() == 0) {
      left_[rank].pop_front();
      return true;
    }
    if (out.sent.size() == 0 || left_[out.to].empty()) return false;
    Exchange& in = left_[out.to].front();
    if (in.from != rank || in.received.size() == 0) return false;
    EXPECT_EQ(std::pair(in.received.begin, in.received.end), std::pair(out.sent.begin, out.sent.end));
    EXPECT_LE(out.sent.size(), width);
    for (int64_t i = out.sent.begin; i < out.sent.end; ++i) {
      values[out.to][i] = values[rank][i] + (in.adds ? values[out.to][i] : 0);
    }
    values_sent[rank] += out.sent.size();
    out.sent = in.received = {};
    return true;
  }

  std::vector<std::deque<Exchange>> left_;
};

RankValues random_values(RandomGenerator& random, int64_t ranks, int64_t count) {
  RankValues values(ranks, std::vector<int64_t>(count));
  for (std::vector<int64_t>& row : values) std::ranges::generate(row, [&] { return random.below(1 << 30); });
  return values;
}

/// Returns whether each value that the collective defines is what its definition says.
bool follows_definition(Collective collective, const RankValues& inputs, const RankValues& outputs) {
  const int64_t ranks = std::ssize(inputs);
  bool holds = true;
  for (int64_t owner = 0; owner < ranks; ++owner) {
    const Range part = split_range(std::ssize(inputs[0]), owner, ranks);
    for (int64_t i = part.begin; i < part.end; ++i) {
      int64_t total = 0;
      for (const std::vector<int64_t>& row : inputs) total += row[i];
      const int64_t expected = collective == Collective::all_gather ? inputs[owner][i] : total;
      holds &= collective == Collective::reduce_scatter
                   ? outputs[owner][i] == expected
                   : std::ranges::all_of(outputs, [&](const auto& row) { return row[i] == expected; });
    }
  }
  return holds;
}

TEST(Exchanges, GiveTheDefinedResultForAnyRanksSizeAndWidth) {
  for (int seed = 0; seed < 600; ++seed) {
    RandomGenerator random{RandomKey(seed)};
    const Stripe stripe{.collective = static_cast<Collective>(seed % 3),
                        .algorithm = static_cast<Algorithm>(seed % 2),
                        .count = random.below(random.below(400) + 1),
                        .width = 1 + random.below(40)};
    const RankValues inputs = random_values(random, 1 + random.below(33), stripe.count);
    SimulatedRanks simulated(inputs);
    simulated.run(stripe);
    ASSERT_TRUE(follows_definition(stripe.collective, inputs, simulated.values)) << "seed " << seed;
  }
}

TEST(Exchanges, EachRankSendsTheLeastPossible) {
  RandomGenerator random{RandomKey(0)};
  for (const Algorithm algorithm : {Algorithm::ring, Algorithm::halving}) {
    for (const int64_t ranks : {2, 3, 8, 31, 32, 100}) {
      SimulatedRanks simulated(random_values(random, ranks, 10 * ranks));
      simulated.run({.algorithm = algorithm, .count = 10 * ranks, .width = 4});
      EXPECT_EQ(simulated.values_sent, std::vector<int64_t>(ranks, 20 * (ranks - 1)));
    }
  }
}

TEST(Exchanges, HalvingOnAThousandRanksTakesTenRoundsEachWay) {
  const Stripe stripe{.algorithm = Algorithm::halving, .count = 2500, .width = 2500};
  RandomGenerator random{RandomKey(0)};
  const RankValues inputs = random_values(random, 1000, stripe.count);
  SimulatedRanks simulated(inputs);
  simulated.run(stripe);
  EXPECT_TRUE(follows_definition(stripe.collective, inputs, simulated.values));
  // A round takes two exchanges where its parts wrap from the last rank's to the first's.
  for (int rank = 0; rank < 1000; ++rank) EXPECT_LE(exchanges_of(stripe, rank, 1000).size(), 2 * 10 * 2);
}

TEST(Exchanges, AnAllGatherNeverWritesARanksOwnPart) {
  for (const Algorithm algorithm : {Algorithm::ring, Algorithm::halving}) {
    const Stripe stripe{
        .collective = Collective::all_gather, .algorithm = algorithm, .count = 70, .width = 99};
    for (int rank = 0; rank < 7; ++rank) {
      int64_t written = 0;
      for (const Exchange& exchange : exchanges_of(stripe, rank, 7)) {
        written += exchange.received.size();
        EXPECT_TRUE(exchange.received.end <= 10L * rank || exchange.received.begin >= 10L * (rank + 1));
      }
      EXPECT_EQ(written, 60);
    }
  }
}

}  // namespace
}  // namespace dtrain::mpi
