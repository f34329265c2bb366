#include <algorithm>
#include <latch>
#include <numeric>
#include <set>

#include "dtrain/loader/augment.hpp"
#include "dtrain/loader/padding.hpp"
#include "dtrain/loader/thread_pool.hpp"
#include "loader/audio_features.hpp"
#include "support.hpp"

namespace dtrain::loader {
namespace {

using Pixels = std::vector<float>;

std::set<Pixels> outcomes(const Pixels& image, const std::vector<int64_t>& shape,
                          const AugmentConfig& config) {
  std::set<Pixels> seen;
  for (int i = 0; i < 300; ++i) {
    Pixels changed = image;
    augment(std::as_writable_bytes(std::span(changed)), shape, config, RandomKey(0).with(i));
    seen.insert(changed);
  }
  return seen;
}

TEST(Augment, ChannelsThatComeFirstStayInTheirPlanes) {
  EXPECT_EQ(outcomes({1, 2, 3, 4, 5, 6, 7, 8, 9, 10}, {2, 1, 5}, {.flip = true}),
            (std::set<Pixels>{{1, 2, 3, 4, 5, 6, 7, 8, 9, 10}, {5, 4, 3, 2, 1, 10, 9, 8, 7, 6}}));
  for (const Pixels& shifted : outcomes(Pixels(20, 1), {2, 2, 5}, {.crop = 1})) {
    EXPECT_TRUE(std::ranges::equal(std::span(shifted).first(10), std::span(shifted).last(10)));
  }
}

TEST(Augment, FlipMirrorsColumnsAndLeavesChannelsInOrder) {
  EXPECT_EQ(outcomes({1, 2, 3, 4}, {1, 2, 2}, {.flip = true}),
            (std::set<Pixels>{{1, 2, 3, 4}, {3, 4, 1, 2}}));
}

TEST(Augment, CropShiftsEveryWayAndFillsWithZeros) {
  const std::set<Pixels> shifts = {{1, 2, 3, 4}, {0, 1, 0, 3}, {2, 0, 4, 0}, {0, 0, 1, 2}, {3, 4, 0, 0},
                                   {0, 0, 0, 1}, {0, 0, 2, 0}, {0, 3, 0, 0}, {4, 0, 0, 0}};
  EXPECT_EQ(outcomes({1, 2, 3, 4}, {2, 2}, {.crop = 1}), shifts);
}

TEST(AudioFeatures, EachBinIsNormalisedAloneAndAConstantOneBecomesZero) {
  Pixels features = {1, 7, 10, 3, 7, -30};
  normalize_features(features, 3);
  EXPECT_EQ(features, (Pixels{-1, 0, 1, 1, 0, -1}));
}

TEST(AudioFeatures, MasksHideWholeBandsAndRunsOfEveryWidthUpToTheirLimits) {
  std::set<int64_t> bands;
  std::set<int64_t> runs;
  for (int i = 0; i < 300; ++i) {
    // The features are 20 frames of 10 bins, and their mean is 99.5.
    Pixels features(200);
    std::iota(features.begin(), features.end(), 0);
    Pixels other = features;
    spec_augment(features, 10, {.freq_masks = 1, .freq_width = 3}, RandomKey(i));
    spec_augment(other, 10, {.time_masks = 1, .time_width = 0.1}, RandomKey(i));
    bands.insert(std::ranges::count(features, 99.5F));
    runs.insert(std::ranges::count(other, 99.5F));
  }
  EXPECT_EQ(bands, (std::set<int64_t>{0, 20, 40, 60}));
  EXPECT_EQ(runs, (std::set<int64_t>{0, 10, 20}));
}

TEST(ThreadPool, RunJobsSideBySide) {
  std::latch both(2);
  ThreadPool workers(2);
  const auto meet = [&] {
    both.arrive_and_wait();
    return std::this_thread::get_id();
  };
  auto first = workers.submit(meet);
  auto second = workers.submit(meet);
  EXPECT_NE(first.get(), second.get());
}

TEST(ThreadPool, HandOnWhatAJobThrows) {
  ThreadPool workers(1);
  auto failed = workers.submit([] { throw InputError("bad sample"); });
  EXPECT_TRUE(refuses([&] { failed.get(); }, "bad sample"));
  EXPECT_EQ(workers.submit([] { return 5; }).get(), 5);
}

TEST(Padding, HasFewLengthsWastesLittleAndKeepsWithinItsRoom) {
  std::set<int64_t> lengths;
  for (int64_t length = 1; length <= 4096; ++length) {
    const int64_t padded = fixed_length(length, 3000);
    EXPECT_GE(padded, length);
    EXPECT_LE(padded, std::max<int64_t>(length, 3000));
    EXPECT_LT(padded - length, std::max<int64_t>(8, length / 8));
    EXPECT_EQ(fixed_length(length, 0), length);
    if (length <= 3000) lengths.insert(padded);
  }
  // There are 16 lengths up to 128, 8 in each of the next four doublings, then 2304, 2560, 2816 and the
  // limit.
  EXPECT_EQ(lengths.size(), 16 + 32 + 4);
}

}  // namespace
}  // namespace dtrain::loader
