#include "dtrain/core/flat_partition.hpp"

#include "dtrain/core/checksum.hpp"
#include "dtrain/core/random.hpp"
#include "support.hpp"

namespace dtrain {
namespace {

/// The owner of each element, and its place among that owner's elements, found by counting.
std::vector<std::pair<int, int64_t>> count_out(std::span<const Range> slices, int ranks) {
  std::vector<std::pair<int, int64_t>> places;
  std::vector<int64_t> owned(ranks);
  for (const Range slice : slices) {
    for (int64_t i = 0; i < slice.size(); ++i) {
      const auto rank = static_cast<int>(i / (slice.size() / ranks));
      places.emplace_back(rank, owned[rank]++);
    }
  }
  return places;
}

TEST(FlatPartition, GivesEachElementOfARangeToOneRankWhichStoresItsOwnInOrder) {
  for (int64_t seed = 0; seed < 300; ++seed) {
    RandomGenerator random{RandomKey(seed)};
    const auto ranks = static_cast<int>(2 + random.below(6));
    std::vector<Range> slices;
    for (int64_t count = 1 + random.below(5), end = 0; count > 0; --count, end = slices.back().end) {
      slices.push_back({.begin = end, .end = end + (ranks * (1 + random.below(9)))});
    }
    const auto places = count_out(slices, ranks);
    const int64_t begin = random.below(slices.back().end);
    const Range range{.begin = begin, .end = begin + random.below(slices.back().end - begin + 1)};
    const std::vector expected(places.begin() + range.begin, places.begin() + range.end);

    std::vector<std::pair<int, int64_t>> found(range.size(), {-1, -1});
    for (int rank = 0; rank < ranks; ++rank) {
      const FlatPartition partition(slices, rank, ranks);
      int64_t local = partition.local(range).begin;
      for (const FlatPartition::Piece& piece : partition.own(range)) {
        ASSERT_EQ(piece.local.begin, local);
        for (int64_t at = piece.flat.begin; at < piece.flat.end; ++at) found.at(at - begin) = {rank, local++};
      }
      ASSERT_EQ(local, partition.local(range).end);
    }
    ASSERT_EQ(found, expected) << "seed " << seed;

    int64_t next = begin;
    for (const auto& [rank, piece] : FlatPartition(slices, 0, ranks).owners(range)) {
      ASSERT_EQ(std::exchange(next, piece.end), piece.begin);
      ASSERT_TRUE(places[piece.begin].first == rank && places[piece.end - 1].first == rank);
    }
    ASSERT_EQ(next, range.end);
  }
}

TEST(Checksum, TheTermsOfPartsAddUpToThatOfTheWhole) {
  const std::span<const std::byte> text = std::as_bytes(std::span(std::string_view("123456789")));
  uint32_t whole = 0;
  for (const Range part : {Range{.begin = 7, .end = 9}, Range{.end = 3}, Range{.begin = 3, .end = 7}}) {
    whole ^= checksum_term(checksum(text.subspan(part.begin, part.size())), 9 - part.end);
  }
  // This is CRC-32's published check value.
  EXPECT_EQ(whole, 0xCBF43926);
}

}  // namespace
}  // namespace dtrain
