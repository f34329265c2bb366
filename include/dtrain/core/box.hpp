#pragma once

#include <algorithm>

namespace dtrain {

/// A rectangle in pixels, as COCO writes it.
struct Box {
  double left = 0;
  double top = 0;
  double width = 0;
  double height = 0;

  [[nodiscard]] double right() const { return left + width; }
  [[nodiscard]] double bottom() const { return top + height; }
  [[nodiscard]] double area() const { return width * height; }

  /// The result has zero area if the two boxes do not overlap.
  [[nodiscard]] Box intersection(const Box& other) const {
    const double x = std::max(left, other.left);
    const double y = std::max(top, other.top);
    return {.left = x,
            .top = y,
            .width = std::max(std::min(right(), other.right()) - x, 0.0),
            .height = std::max(std::min(bottom(), other.bottom()) - y, 0.0)};
  }
};

}  // namespace dtrain
