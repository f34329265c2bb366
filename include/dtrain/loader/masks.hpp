#pragma once

#include "dtrain/loader/detection.hpp"

namespace dtrain::loader::detection {

/// Draws the instance masks of the objects in one tile, from COCO's polygons or run-length encoding.
class MaskRenderer {
 public:
  /// Throws an InputError that names the sample if its polygons or runs do not match its objects.
  explicit MaskRenderer(const Tile& tile);

  /// Sets to 1 each visible pixel whose centre lies in the object. The canvas has one byte for each pixel. An
  /// object with neither polygons nor runs fills its bounding box.
  void draw(size_t object, Canvas canvas) const;

  /// Returns exactly the pixels that pycocotools gives the object in the original image, as runs that may
  /// overlap. Pixels are numbered down each column in turn.
  [[nodiscard]] std::vector<Range> original_runs(size_t object) const;

 private:
  struct Shape {
    /// Each polygon lists its corners as x0, y0, x1, y1, and so on.
    std::vector<std::vector<double>> polygons;
    /// The pixel at which each run ends, counting down the columns. Runs alternate, starting with background.
    std::vector<int64_t> ends;
  };

  void draw_polygon(std::span<const double> polygon, Canvas canvas) const;

  Placement place_;
  std::vector<Shape> shapes_;
};

}  // namespace dtrain::loader::detection
