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
    const int64_t size = sum(deck.counts[shard]) + (deck.left_out.empty() ? 0 : deck.left_out[shard]);
    const Range positions{.begin = position, .end = position + size};
    piles.push_back(
        {.shards = {.begin = shard, .end = shard + 1}, .positions = positions, .counts = deck.counts[shard]});
    position = positions.end;
  }
  if (deck.mixed) return piles;
  return {{.shards = {.begin = 0, .end = std::ssize(deck.counts)},
           .positions = {.begin = 0, .end = position},
           .counts = deck.totals()}};
}

/// A sample carries its bucket, since a look-up in shuffled order would miss the cache each time.
struct Card {
  int64_t position : 48;
  int64_t bucket : 16;
};

std::vector<Card> cards_in(const Pile& pile, const Deck& deck) {
  std::vector<Card> cards;
  cards.reserve(pile.positions.size());
  const auto add = [&](int16_t bucket) {
    cards.push_back({.position = pile.positions.begin + std::ssize(cards), .bucket = bucket});
  };
  if (pile.counts[0] == pile.positions.size()) {
    while (std::ssize(cards) < pile.positions.size()) add(0);
    return cards;
  }
  for (int64_t shard = pile.shards.begin; shard < pile.shards.end; ++shard) {
    std::ranges::for_each(deck.buckets_of(shard), add);
  }
  return cards;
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
    std::vector<Card> order = cards_in(pile, deck);
    Generator(epoch.with("samples").with(pile.shards.begin)).shuffle(std::span(order));
    for (const Card card : order) {
      const auto b = static_cast<int16_t>(card.bucket);
      if (b == Deck::kLeftOut) continue;
      const int64_t place = passed[b]++;
      if (place >= wanted[b].begin && place < wanted[b].end) {
        stretch[b].push_back(card.position);
      }
    }
  }
  return stretch;
}

/// Some neighbouring lanes of one deal. In each bucket, a deal cuts an order of samples into one run for each
/// lane. The next deal's order is what those lanes left unused, end to end.
struct Cut {
  const Deal* deal = nullptr;
  RandomKey key;
  std::vector<int64_t> totals;
  Range lanes;

  /// For each bucket, the stretch of the order that these lanes take.
  [[nodiscard]] std::vector<Range> ranges() const {
    std::vector<Range> all;
    all.reserve(totals.size());
    for (const int64_t total : totals) {
      all.push_back({.begin = share(total, lanes.begin, deal->lanes).begin,
                     .end = share(total, lanes.end, deal->lanes).begin});
    }
    return all;
  }

  [[nodiscard]] std::vector<Hand> hands(const Hand& stretch) const {
    const std::vector<Range> taken = ranges();
    std::vector<Hand> dealt;
    for (int64_t lane = lanes.begin; lane < lanes.end; ++lane) {
      Hand& hand = dealt.emplace_back();
      for (int64_t b = 0; b < std::ssize(totals); ++b) {
        const Range run = share(totals[b], lane, deal->lanes);
        const auto first = stretch[b].begin() + (run.begin - taken[b].begin);
        hand.emplace_back(first, first + run.size());
        Generator(key.with("lane").with(lane).with(b)).shuffle(std::span(hand.back()));
      }
    }
    return dealt;
  }

  /// Calls `action(lane, bucket, part of the lane's hand)` for all that makes up `wanted` of the next order.
  template <class Action>
  void for_leftovers(std::span<const Range> wanted, Action action) const {
    for (size_t b = 0; b < totals.size(); ++b) {
      int64_t place = 0;
      for (int64_t lane = 0; lane < deal->lanes; ++lane) {
        const int64_t used = deal->cursors[lane][b];
        const int64_t size = share(totals[b], lane, deal->lanes).size();
        const Range part{.begin = used + std::max<int64_t>(wanted[b].begin - place, 0),
                         .end = std::min(size, used + wanted[b].end - place)};
        if (part.size() > 0) action(lane, b, part);
        place += size - used;
      }
    }
  }

  [[nodiscard]] Range lanes_that_left(std::span<const Range> wanted) const {
    Range hull{.begin = deal->lanes, .end = 0};
    for_leftovers(wanted, [&](int64_t lane, size_t, Range) {
      hull = {.begin = std::min(hull.begin, lane), .end = std::max(hull.end, lane + 1)};
    });
    return hull.size() > 0 ? hull : Range{};
  }

  [[nodiscard]] Hand leftovers(const std::vector<Hand>& dealt, std::span<const Range> wanted) const {
    Hand stretch(totals.size());
    for_leftovers(wanted, [&](int64_t lane, size_t b, Range part) {
      const auto first = dealt[lane - lanes.begin][b].begin();
      stretch[b].insert(stretch[b].end(), first + part.begin, first + part.end);
    });
    return stretch;
  }
};

}  // namespace

std::vector<int64_t> Deck::totals() const {
  std::vector<int64_t> total(counts.at(0).size());
  for (const std::vector<int64_t>& shard : counts) {
    std::ranges::transform(total, shard, total.begin(), std::plus<>());
  }
  return total;
}

RandomKey epoch_key(int64_t seed, int64_t epoch) { return RandomKey(seed).with("epoch").with(epoch); }

std::vector<int64_t> left_after(std::span<const Deal> closed, std::vector<int64_t> totals) {
  for (const Deal& one : closed) {
    for (const std::vector<int64_t>& lane : one.cursors) {
      std::ranges::transform(totals, lane, totals.begin(), std::minus<>());
    }
  }
  return totals;
}

std::vector<Hand> deal(const Deck& deck, int64_t epoch, std::span<const Deal> deals, Range wanted) {
  // Back from the last deal, to find the few lanes of each that the wanted hands descend from.
  std::vector<Cut> cuts;
  for (size_t d = deals.size(); d-- > 0;) {
    const RandomKey key = epoch_key(deals[d].seed, epoch);
    Cut cut{.deal = &deals[d],
            .key = d == 0 ? key : key.with("again").with(static_cast<int64_t>(d)),
            .totals = left_after(deals.first(d), deck.totals())};
    cut.lanes = cuts.empty() ? wanted : cut.lanes_that_left(cuts.back().ranges());
    cuts.push_back(cut);
  }
  std::ranges::reverse(cuts);

  std::vector<Hand> hands = cuts[0].hands(stretch_of_order(deck, cuts[0].key, cuts[0].ranges()));
  for (size_t d = 1; d < cuts.size(); ++d) {
    hands = cuts[d].hands(cuts[d - 1].leftovers(hands, cuts[d].ranges()));
  }
  return hands;
}

}  // namespace dtrain
