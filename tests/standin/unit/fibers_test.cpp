// The host's simulation of CUDA threads must catch each kernel bug that it is meant to catch.
#include "standin/kernels/fibers.hpp"

#include <algorithm>
#include <array>
#include <vector>

#include "support.hpp"

namespace dtrain::standin {
namespace {

class Fibers : public testing::Test {
 protected:
  void run(int64_t blocks, int threads, const std::function<void(unsigned thread)>& kernel) {
    run_grid({.blocks = blocks, .threads = threads, .shared_memory = shared, .shared_bytes = 16},
             [&] { kernel(thread_place.thread.x); });
  }

  testing::AssertionResult fails(const std::function<void(unsigned thread)>& kernel, std::string_view words) {
    return refuses<std::runtime_error>([&] { run(2, 64, kernel); }, words);
  }

  std::array<std::byte, 1024> shared{};
};

TEST_F(Fibers, EveryThreadRunsOnceInAnOrderThatTheSeedSets) {
  const auto order = [&](uint64_t seed) {
    std::vector<unsigned> ran;
    seed_thread_order(seed);
    run(5, 96, [&](unsigned thread) { ran.push_back((thread_place.block.x * 96) + thread); });
    return ran;
  };
  std::vector<unsigned> first = order(1);
  EXPECT_EQ(first, order(1));
  EXPECT_NE(first, order(2));
  std::ranges::sort(first);
  ASSERT_EQ(first.size(), 480);
  for (unsigned i = 0; i < first.size(); ++i) EXPECT_EQ(first[i], i);
}

TEST_F(Fibers, EachBlockFindsItsSharedMemoryPoisoned) {
  run(3, 32, [&](unsigned /*thread*/) {
    EXPECT_EQ(shared[15], std::byte{0xff});
    wait_for_block("test", 1);
    shared[15] = {};
  });
  EXPECT_TRUE(fails([&](unsigned /*thread*/) { shared[16] = {}; }, "past its shared memory"));
}

TEST_F(Fibers, ABarrierOrAShuffleThatNotAllThreadsReachIsAnError) {
  EXPECT_TRUE(fails(
      [](unsigned thread) {
        if (thread != 40) wait_for_block("test", 1);
      },
      "not all threads of a block reach the barrier at test:1"));
  EXPECT_TRUE(
      fails([](unsigned thread) { wait_for_block("test", thread < 32 ? 1 : 2); }, "threads wait at both"));
  EXPECT_TRUE(fails(
      [](unsigned thread) {
        if (thread != 40) exchange_in_warp(0, 1);
      },
      "not all lanes of a warp reach a shuffle"));
  EXPECT_TRUE(
      fails([](unsigned thread) { exchange_in_warp(0, thread == 40 ? 1 : 2); }, "different shuffles"));
  run(2, 64, [](unsigned thread) { EXPECT_EQ(exchange_in_warp(static_cast<float>(thread), 4), thread ^ 4); });
}

}  // namespace
}  // namespace dtrain::standin
