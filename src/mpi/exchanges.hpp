#pragma once

#include <cstdint>
#include <vector>

#include "dtrain/core/arithmetic.hpp"

namespace dtrain::mpi {

enum class Collective : uint8_t { all_reduce, reduce_scatter, all_gather };

/// In either algorithm, a reduce-scatter or an all-gather sends (N - 1) / N of the values from each of N
/// ranks, which is the least possible. An all-reduce is a reduce-scatter and then an all-gather.
enum class Algorithm : uint8_t {
  /// N - 1 rounds with the next rank. Where a node has consecutive ranks, only one of them uses the network.
  ring,
  /// log2 N rounds, rounded up, for any N: recursive halving and doubling on a circle of ranks. See Traeff,
  /// "Optimal, non-pipelined reduce-scatter and allreduce algorithms" (2024).
  halving
};

/// A share of a collective that can run independently of the rest: the same stretch of each rank's part.
struct Stripe {
  Collective collective = Collective::all_reduce;
  Algorithm algorithm = Algorithm::ring;
  /// The number of values in the whole collective.
  int64_t count = 0;
  /// The stripe has `width` values of each part, from `offset` on. No exchange sends more than that.
  int64_t offset = 0;
  int64_t width = 0;
};

/// One range of values out and one in, both of which end before the next exchange. Either may be empty.
struct Exchange {
  int to = 0;
  Range sent;
  int from = 0;
  Range received;
  /// Whether the received values are added to the rank's own, or replace them.
  bool adds = false;
};

/// Returns, in order, what `rank` does for a stripe. It is pure logic, with no MPI call.
std::vector<Exchange> exchanges_of(const Stripe& stripe, int rank, int ranks);

}  // namespace dtrain::mpi
