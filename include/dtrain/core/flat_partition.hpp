#pragma once

#include <vector>

#include "dtrain/core/arithmetic.hpp"

namespace dtrain {

/// A range of elements, and the rank that has it.
struct RankRange {
  int rank = 0;
  Range range;
};

/// Says which rank owns which elements of a flat array. The array is cut into slices, and each slice into one
/// equal part for each rank, as a reduce-scatter leaves it. A rank stores its own parts end to end.
class FlatPartition {
 public:
  /// Elements that this rank owns, by their places in the whole array and among the rank's own elements.
  struct Piece {
    Range flat;
    Range local;
  };

  /// A partition in which every rank owns every element.
  FlatPartition() = default;
  /// `slices` cover the array in ascending order, and the size of each is a multiple of `ranks`.
  FlatPartition(std::vector<Range> slices, int rank, int ranks);

  [[nodiscard]] bool is_split() const { return ranks_ > 1; }
  /// The slices that overlap `range`. If the partition is not split, that is `range` itself.
  [[nodiscard]] std::vector<Range> slices(Range range) const;
  /// The pieces of `range` that this rank owns, in ascending order. None is empty.
  [[nodiscard]] std::vector<Piece> own(Range range) const;
  /// Where those pieces lie among this rank's own elements.
  [[nodiscard]] Range local(Range range) const;
  /// The pieces of `range` of all ranks, in ascending order. The partition must be split.
  [[nodiscard]] std::vector<RankRange> owners(Range range) const;

 private:
  [[nodiscard]] Range part(Range slice, int rank) const;

  std::vector<Range> slices_;
  int rank_ = 0;
  int ranks_ = 1;
};

}  // namespace dtrain
