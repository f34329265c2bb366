#include "dtrain/loader/crops.hpp"

#include <algorithm>
#include <cmath>

namespace dtrain {
namespace {

constexpr int kTries = 10;

/// Rounds halves to the even number, as Python's round() does, so that crops equal torchvision's.
int64_t rounded(double value) { return std::llrint(value); }

}  // namespace

images::Region random_crop(images::Size picture, double area, double aspect, Generator& random) {
  const auto width = static_cast<double>(picture.width);
  const auto height = static_cast<double>(picture.height);
  for (int i = 0; i < kTries; ++i) {
    const double pixels = width * height * (area + ((1 - area) * random.uniform()));
    const double ratio = std::pow(aspect, (2 * random.uniform()) - 1);
    images::Region crop{.size = {rounded(std::sqrt(pixels * ratio)), rounded(std::sqrt(pixels / ratio))}};
    if (!crop.lies_in(picture)) continue;
    crop.top = random.below(picture.height - crop.size.height + 1);
    crop.left = random.below(picture.width - crop.size.width + 1);
    return crop;
  }
  // No random crop fitted in the image, so take the largest centred crop that has an allowed aspect ratio.
  const images::Size size{.width = std::min(picture.width, rounded(height * aspect)),
                          .height = std::min(picture.height, rounded(width * aspect))};
  return {.left = (picture.width - size.width) / 2, .top = (picture.height - size.height) / 2, .size = size};
}

images::Region centre_crop(images::Size picture, int64_t side) {
  const auto margin = [&](int64_t extent) { return rounded(static_cast<double>(extent - side) / 2); };
  return {.left = margin(picture.width), .top = margin(picture.height), .size = {side, side}};
}

}  // namespace dtrain
