#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "dtrain/core/arithmetic.hpp"

namespace dtrain::metrics {

/// An object's pixels in an image, as runs. As in COCO, pixels are numbered down each column in turn.
class Mask {
 public:
  /// `runs` may overlap, be empty, and come in any order.
  Mask(int64_t height, int64_t width, std::vector<Range> runs = {});

  /// Adds the pixels that are not 0 in a part of a column, whose first pixel is in row `top`. They must come
  /// after all the pixels that the mask has.
  void append(int64_t column, int64_t top, std::span<const uint8_t> pixels);

  [[nodiscard]] int64_t height() const { return height_; }
  [[nodiscard]] int64_t width() const { return width_; }
  [[nodiscard]] int64_t area() const { return area_; }
  /// Against a crowd, the union is this mask's own area.
  [[nodiscard]] double iou(const Mask& truth, bool crowd) const;
  /// The `counts` of COCO's compressed run-length encoding.
  [[nodiscard]] std::string counts() const;

 private:
  /// `run` must not begin before the last one does.
  void add(Range run);

  int64_t height_;
  int64_t width_;
  int64_t area_ = 0;
  /// These are in order, and no two touch.
  std::vector<Range> runs_;
};

}  // namespace dtrain::metrics
