#include "device/heap.hpp"

#include <algorithm>
#include <span>
#include <thread>

#include "dtrain/core/random.hpp"
#include "support.hpp"

namespace dtrain::device {
namespace {

constexpr size_t kMebibyte = size_t{1} << 20;

/// Allocates and frees at random. Each block is filled with a byte that it must still hold when it is freed.
void churn(Heap& heap, int64_t seed) {
  RandomGenerator random{RandomKey(seed)};
  std::vector<std::pair<std::span<uint8_t>, uint8_t>> held(20);
  for (int64_t round = 0; round < 620; ++round) {
    auto& [block, mark] = held[round < 600 ? random.below(20) : round - 600];
    if (!block.empty()) {
      EXPECT_EQ(std::ranges::count(block, mark), std::ssize(block));
      EXPECT_TRUE(heap.deallocate(block.data()));
    }
    if (round >= 600) continue;
    const size_t bytes = 1 + random.below(int64_t{1} << random.below(19));
    block = {static_cast<uint8_t*>(heap.allocate(bytes)), bytes};
    ASSERT_NE(block.data(), nullptr);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(block.data()) % 64, 0);
    mark = static_cast<uint8_t>(random.below(256));
    std::ranges::fill(block, mark);
  }
}

TEST(Heap, BlocksNeverOverlapAndMergeAgain) {
  Heap heap(64 * kMebibyte);
  {
    const std::jthread other([&] { churn(heap, 1); });
    churn(heap, 2);
  }
  const size_t size = heap.size();
  EXPECT_NE(heap.allocate(size - 64), nullptr);
  EXPECT_EQ(heap.size(), size);
}

TEST(Heap, RepeatingTheSameWorkDoesNotGrowTheHeap) {
  Heap heap(64 * kMebibyte);
  churn(heap, 3);
  const size_t size = heap.size();
  for (int i = 0; i < 3; ++i) churn(heap, 3);
  EXPECT_EQ(heap.size(), size);
}

TEST(Heap, RefusesBlocksThatDoNotFitOrAreNotItsOwn) {
  Heap heap(8 * kMebibyte);
  void* const block = heap.allocate(5 * kMebibyte);
  EXPECT_EQ(heap.allocate(5 * kMebibyte), nullptr);
  EXPECT_EQ(heap.allocate(SIZE_MAX), nullptr);
  int other = 0;
  EXPECT_FALSE(heap.deallocate(&other));
  EXPECT_FALSE(heap.deallocate(nullptr));
  EXPECT_TRUE(heap.deallocate(block));
  EXPECT_EQ(heap.allocate(7 * kMebibyte), block);
}

}  // namespace
}  // namespace dtrain::device
