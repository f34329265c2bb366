#include "dtrain/core/flat_partition.hpp"

#include <algorithm>

namespace dtrain {

FlatPartition::FlatPartition(std::vector<Range> slices, int rank, int ranks)
    : slices_(std::move(slices)), rank_(rank), ranks_(ranks) {}

std::vector<Range> FlatPartition::slices(Range range) const {
  if (range.size() == 0) return {};
  if (!is_split()) return {range};
  return {std::ranges::upper_bound(slices_, range.begin, {}, &Range::end),
          std::ranges::lower_bound(slices_, range.end, {}, &Range::begin)};
}

Range FlatPartition::part(Range slice, int rank) const {
  return split_range(slice.size(), rank, ranks_).moved_by(slice.begin);
}

std::vector<FlatPartition::Piece> FlatPartition::own(Range range) const {
  std::vector<Piece> pieces;
  for (const Range slice : slices(range)) {
    const Range mine = part(slice, rank_);
    const Range flat = mine.within(range);
    if (flat.size() == 0) continue;
    pieces.push_back({.flat = flat, .local = flat.moved_by((slice.begin / ranks_) - mine.begin)});
  }
  return pieces;
}

Range FlatPartition::local(Range range) const {
  const std::vector<Piece> pieces = own(range);
  return pieces.empty() ? Range()
                        : Range{.begin = pieces.front().local.begin, .end = pieces.back().local.end};
}

std::vector<RankRange> FlatPartition::owners(Range range) const {
  std::vector<RankRange> pieces;
  for (const Range slice : slices(range)) {
    for (int rank = 0; rank < ranks_; ++rank) {
      const Range piece = part(slice, rank).within(range);
      if (piece.size() > 0) pieces.push_back({.rank = rank, .range = piece});
    }
  }
  return pieces;
}

}  // namespace dtrain
