#include "dtrain/sampling/deal.hpp"

#include <algorithm>

namespace dtrain {
namespace {

/// Neighbouring shards whose samples are shuffled together.
struct Pile {
  Range shards;
  Range positions;
  std::vector<int64_t> counts;
};

std::vector<Pile> piles_of(const Deck& deck) {
  std::vector<Pile> piles;
  int64_t position = 0;
  for (int64_t shard = 0; shard < std::ssize(deck.counts); ++shard) {
    const Range positions{.begin = position, .end = position + sum(deck.counts[shard])};
    piles.push_back(
        {.shards = {.begin = shard, .end = shard + 1}, .positions = positions, .counts = deck.counts[shard]});
    position = positions.end;
  }
  if (deck.mixed) return piles;
  return {{.shards = {.begin = 0, .end = std::ssize(deck.counts)},
           .positions = {.begin = 0, .end = position},
           .counts = deck.totals()}};
}

std::vector<uint8_t> buckets_in(const Pile& pile, const Deck& deck) {
  if (pile.counts.size() == 1) return std::vector<uint8_t>(pile.positions.size());
  std::vector<uint8_t> buckets;
  for (int64_t shard = pile.shards.begin; shard < pile.shards.end; ++shard) {
    const std::vector<uint8_t> more = deck.buckets_of(shard);
    buckets.insert(buckets.end(), more.begin(), more.end());
  }
  return buckets;
}

/// For each bucket, the stretch `wanted` of the epoch's order: piles shuffled, and samples within each.
Hand stretch_of_order(const Deck& deck, RandomKey epoch, std::span<const Range> wanted) {
  std::vector<Pile> piles = piles_of(deck);
  Generator(epoch.with("shards")).shuffle(std::span(piles));
  Hand stretch(wanted.size());
  std::vector<int64_t> passed(wanted.size());
  for (const Pile& pile : piles) {
    bool touched = false;
    for (size_t b = 0; b < wanted.size(); ++b) {
      touched |= std::max(passed[b], wanted[b].begin) < std::min(passed[b] + pile.counts[b], wanted[b].end);
    }
    if (!touched) {
      std::ranges::transform(passed, pile.counts, passed.begin(), std::plus<>());
      continue;
    }
    const std::vector<uint8_t> buckets = buckets_in(pile, deck);
    std::vector<int64_t> order(pile.positions.size());
    std::iota(order.begin(), order.end(), 0);
    Generator(epoch.with("samples").with(pile.shards.begin)).shuffle(std::span(order));
    for (const int64_t sample : order) {
      const size_t b = buckets.at(sample);
      const int64_t place = passed[b]++;
      if (place >= wanted[b].begin && place < wanted[b].end) {
        stretch[b].push_back(pile.positions.begin + sample);
      }
    }
  }
  return stretch;
}

}  // namespace

std::vector<int64_t> Deck::totals() const {
  std::vector<int64_t> total(counts.at(0).size());
  for (const std::vector<int64_t>& shard : counts) {
    std::ranges::transform(total, shard, total.begin(), std::plus<>());
  }
  return total;
}

std::vector<Hand> deal(const Deck& deck, RandomKey epoch, int64_t lanes, Range wanted) {
  const std::vector<int64_t> totals = deck.totals();
  std::vector<Range> ranges;
  ranges.reserve(totals.size());
  for (const int64_t total : totals) {
    ranges.push_back(
        {.begin = share(total, wanted.begin, lanes).begin, .end = share(total, wanted.end - 1, lanes).end});
  }
  const Hand stretch = stretch_of_order(deck, epoch, ranges);

  std::vector<Hand> hands;
  for (int64_t lane = wanted.begin; lane < wanted.end; ++lane) {
    Hand& hand = hands.emplace_back();
    for (int64_t b = 0; b < std::ssize(totals); ++b) {
      const Range run = share(totals[b], lane, lanes);
      const auto first = stretch[b].begin() + (run.begin - ranges[b].begin);
      hand.emplace_back(first, first + run.size());
      Generator(epoch.with("lane").with(lane).with(b)).shuffle(std::span(hand.back()));
    }
  }
  return hands;
}

}  // namespace dtrain
