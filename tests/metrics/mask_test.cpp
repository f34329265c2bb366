#include "dtrain/metrics/mask.hpp"

#include <gtest/gtest.h>

#include "convert/formats/coco_json.hpp"
#include "dtrain/core/random.hpp"

namespace dtrain::metrics {
namespace {

/// Long and short runs of zeros and ones, as the columns of an image one after another.
std::vector<uint8_t> random_runs(int64_t count, RandomGenerator& random) {
  std::vector<uint8_t> pixels;
  for (int64_t value = random.below(2); std::ssize(pixels) < count; value = 1 - value) {
    pixels.insert(pixels.end(), 1 + random.below(int64_t{1} << random.below(12)),
                  static_cast<uint8_t>(value));
  }
  pixels.resize(count);
  return pixels;
}

Mask mask_of(std::span<const uint8_t> pixels, int64_t height) {
  Mask mask(height, std::ssize(pixels) / height);
  for (int64_t x = 0; x < mask.width(); ++x) mask.append(x, 0, pixels.subspan(x * height, height));
  return mask;
}

TEST(Mask, ItsCountsArePycocotools) {
  EXPECT_EQ(Mask(40, 50).counts(), "`n1");
  EXPECT_EQ(Mask(40, 50, {{.end = 2000}}).counts(), "0`n1");
  // These runs overlap, touch, are out of order, and reach past the last pixel.
  const std::vector<Range> runs = {{1990, 2100}, {5, 600}, {400, 700}, {700, 720}, {730, 731}, {9, 9}};
  EXPECT_EQ(Mask(40, 50, runs).counts(), "5[f0:fYOQW19");
}

TEST(Mask, ItsAreaIouAndCountsAreThoseOfItsPixels) {
  RandomGenerator random(RandomKey(24));
  for (int trial = 0; trial < 300; ++trial) {
    const int64_t height = 1 + random.below(60);
    const int64_t count = height * (1 + random.below(60));
    const std::vector<uint8_t> found = random_runs(count, random);
    const std::vector<uint8_t> truth = random_runs(count, random);
    double both = 0;
    double either = 0;
    for (int64_t i = 0; i < count; ++i) {
      both += found[i] & truth[i];
      either += found[i] | truth[i];
    }
    const Mask mask = mask_of(found, height);
    ASSERT_EQ(mask.area(), std::ranges::count(found, 1));
    const auto area = static_cast<double>(mask.area());
    ASSERT_EQ(mask.iou(mask_of(truth, height), /*crowd=*/false), both / std::max(either, 1.0));
    ASSERT_EQ(mask.iou(mask_of(truth, height), /*crowd=*/true), both / std::max(area, 1.0));

    const std::vector<int64_t> lengths = convert::decode_rle(mask.counts()).value_or(std::vector<int64_t>());
    std::vector<uint8_t> decoded;
    for (size_t i = 0; i < lengths.size(); ++i) decoded.insert(decoded.end(), lengths[i], i % 2);
    ASSERT_EQ(decoded, found);
  }
}

}  // namespace
}  // namespace dtrain::metrics
