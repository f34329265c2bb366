#pragma once

#include <algorithm>

#include "dtrain/core/random.hpp"
#include "dtrain/images/image.hpp"

namespace dtrain::images {

inline Image noise(Size size, int64_t seed = 0) {
  RandomGenerator random{RandomKey(seed)};
  Image image(size);
  std::generate_n(image.row(0), size.bytes(), [&] { return static_cast<uint8_t>(random.next()); });
  return image;
}

inline bool same(ImageView first, ImageView second) {
  if (first.size != second.size) return false;
  for (int64_t y = 0; y < first.size.height; ++y) {
    if (!std::equal(first.row(y), first.row(y) + (first.size.width * kChannels), second.row(y))) return false;
  }
  return true;
}

}  // namespace dtrain::images
