#pragma once

#include <vector>

#include "html.hpp"

namespace dtrain::report::page {

struct Point {
  double x = 0;
  double y = 0;
};

struct Series {
  std::string name;
  int colour = 0;
  /// The points must be sorted by x. Points that are not finite are not drawn.
  std::vector<Point> points;
};

struct Chart {
  std::string title;
  std::string x_label;
  std::vector<Series> series;
  /// Whether to give the y axis a log scale if its values are positive and far apart.
  bool may_be_log = false;
  bool from_zero = false;
  /// Whether the x axis has a log scale, with a tick at each doubling of the lowest x, which must be
  /// positive.
  bool doubles_x = false;
  /// The chart's width in SVG units, each of which is about a pixel.
  double width = 340;
  bool has_legend = true;

  /// Returns a <figure> with inline SVG, or empty markup if no series has a point.
  [[nodiscard]] Html draw() const;
};

}  // namespace dtrain::report::page
