#include "dtrain/comm/slices.hpp"

#include <numeric>

#include "dtrain/core/random.hpp"
#include "support.hpp"

namespace dtrain::comm {
namespace {

TEST(GradientSlices, CoverTheBufferOnceInAFixedOrderAndNoneIsSentBeforeItIsReady) {
  for (int64_t seed = 0; seed < 300; ++seed) {
    RandomGenerator random{RandomKey(seed)};
    std::vector<Range> tensors(1 + random.below(12));
    int64_t size = 0;
    for (Range& tensor : tensors) {
      tensor = {.begin = size, .end = size + 1 + random.below(100)};
      size = ceil_div(tensor.end, 16) * 16;
    }
    const int64_t least = 1 + random.below(300);
    const int64_t grain = seed % 2 == 0 ? 1 : 48;
    size = round_up(size, grain);
    GradientSlices slices(tensors, size, least, grain);

    std::vector<int64_t> first_cuts;
    for (int step = 0; step < 3; ++step) {
      std::vector<size_t> order(tensors.size());
      std::iota(order.begin(), order.end(), 0);
      random.shuffle(std::span(order));
      std::vector<int64_t> cuts = {size};
      const auto send = [&](Range slice) {
        EXPECT_EQ(slice.end, cuts.back());
        EXPECT_EQ(slice.begin % grain, 0);
        EXPECT_TRUE(slice.size() >= least || slice.begin == 0);
        cuts.push_back(slice.begin);
      };
      slices.begin_step();
      // Mark only some tensors as ready. The others stand for parameters that get no gradient in this step.
      for (int64_t used = random.below(std::ssize(order) + 1); used > 0; --used) {
        slices.mark_ready(order.back());
        order.pop_back();
        while (const auto slice = slices.next_ready()) send(*slice);
        for (const size_t open : order) EXPECT_LE(tensors[open].end, cuts.back());
      }
      while (const auto slice = slices.next()) send(*slice);
      send(slices.last());
      EXPECT_EQ(cuts.back(), 0);
      if (step == 0) first_cuts = cuts;
      EXPECT_EQ(cuts, first_cuts) << "seed " << seed;
    }
  }
}

}  // namespace
}  // namespace dtrain::comm
