#include "mpi/exchanges.hpp"

#include <algorithm>

namespace dtrain::mpi {
namespace {

/// A round of a reduce-scatter. A rank sends `parts` consecutive parts to the rank `distance` after it, and
/// receives as many from the rank `distance` before it. Parts are counted round the circle from its own.
struct Round {
  int distance = 0;
  int first_sent = 0;
  int parts = 0;

  [[nodiscard]] int first_received() const { return first_sent - distance; }
};

std::vector<Round> rounds_of(Algorithm algorithm, int ranks) {
  std::vector<Round> rounds;
  // A rank holds partial sums of the first `held` parts, and passes the last of them on.
  for (int held = ranks; held > 1;) {
    const int kept = algorithm == Algorithm::ring ? held - 1 : (held + 1) / 2;
    rounds.push_back(
        {.distance = algorithm == Algorithm::ring ? 1 : kept, .first_sent = kept, .parts = held - kept});
    held = kept;
  }
  return rounds;
}

/// Returns the ranges that hold the stripe's values of `parts` parts, from part `first` on.
std::vector<Range> ranges_of(const Stripe& stripe, int first, int parts, int ranks) {
  std::vector<Range> ranges;
  for (int i = first; i < first + parts; ++i) {
    const Range part = split_range(stripe.count, i % ranks, ranks);
    const int64_t begin = part.begin + stripe.offset;
    const int64_t end = std::min(part.end, begin + stripe.width);
    if (begin >= end) continue;
    if (!ranges.empty() && ranges.back().end == begin && end - ranges.back().begin <= stripe.width) {
      ranges.back().end = end;
    } else {
      ranges.push_back({.begin = begin, .end = end});
    }
  }
  return ranges;
}

/// Appends the exchanges of a round. Without `adds` the data flows the other way, as an all-gather needs.
void append_round(std::vector<Exchange>& exchanges, const Stripe& stripe, const Round& round, bool adds,
                  int rank, int ranks) {
  int to = (rank + round.distance) % ranks;
  int from = (rank + ranks - round.distance) % ranks;
  std::vector<Range> sent = ranges_of(stripe, rank + round.first_sent, round.parts, ranks);
  std::vector<Range> received = ranges_of(stripe, rank + round.first_received(), round.parts, ranks);
  if (!adds) {
    std::swap(to, from);
    std::swap(sent, received);
  }
  sent.resize(std::max(sent.size(), received.size()));
  received.resize(sent.size());
  for (size_t i = 0; i < sent.size(); ++i) {
    exchanges.push_back({.to = to, .sent = sent[i], .from = from, .received = received[i], .adds = adds});
  }
}

}  // namespace

std::vector<Exchange> exchanges_of(const Stripe& stripe, int rank, int ranks) {
  std::vector<Round> rounds = rounds_of(stripe.algorithm, ranks);
  std::vector<Exchange> exchanges;
  if (stripe.collective != Collective::all_gather) {
    for (const Round& round : rounds) append_round(exchanges, stripe, round, /*adds=*/true, rank, ranks);
  }
  if (stripe.collective != Collective::reduce_scatter) {
    std::ranges::reverse(rounds);
    for (const Round& round : rounds) append_round(exchanges, stripe, round, /*adds=*/false, rank, ranks);
  }
  return exchanges;
}

}  // namespace dtrain::mpi
