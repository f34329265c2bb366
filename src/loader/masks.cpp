#include "dtrain/loader/masks.hpp"

#include <cmath>

#include "dtrain/core/error.hpp"

namespace dtrain::loader::detection {

namespace {

void draw_runs(std::span<const int64_t> ends, const Placement& place, Canvas canvas) {
  const images::Region seen = place.visible;
  for (int64_t x = seen.left; x < seen.right(); ++x) {
    auto run = ends.begin();
    for (int64_t y = seen.top; y < seen.bottom(); ++y) {
      const Box source =
          place.from_frame({.left = static_cast<double>(x) + 0.5, .top = static_cast<double>(y) + 0.5});
      const int64_t pixel =
          (static_cast<int64_t>(source.left) * place.source.height) + static_cast<int64_t>(source.top);
      if (run != ends.end() && *run <= pixel) run = std::upper_bound(run, ends.end(), pixel);
      if ((run - ends.begin()) % 2 == 1) canvas.pixels[(y * canvas.stride) + x] = 1;
    }
  }
}

/// COCO rounds a polygon to a grid that is five times as fine as the pixels, and joins its corners by digital
/// lines. A column of pixels lies between the grid's columns 5x + 2 and 5x + 3.
constexpr int64_t kFine = 5;

struct GridPoint {
  int64_t x = 0;
  int64_t y = 0;
};

/// Rounds as pycocotools does, which for negative numbers is not to the nearest.
int64_t on_grid(double place) { return static_cast<int64_t>(std::trunc(place + 0.5)); }

/// The grid row in which the line from `a` to `b` steps from column `left` to the next: the upper of the two.
int64_t row_of_crossing(GridPoint a, GridPoint b, int64_t left) {
  const bool is_steep = std::abs(b.y - a.y) > std::abs(b.x - a.x);
  if (is_steep ? a.y > b.y : a.x > b.x) std::swap(a, b);
  const auto across = [&](int64_t steps) {
    const auto [run, rise] = is_steep ? std::pair(b.y - a.y, b.x - a.x) : std::pair(b.x - a.x, b.y - a.y);
    const double slope = static_cast<double>(rise) / static_cast<double>(run);
    return on_grid(static_cast<double>(is_steep ? a.x : a.y) + (slope * static_cast<double>(steps)));
  };
  if (!is_steep) return std::min(across(left - a.x), across(left + 1 - a.x));
  // Bisect for the last point that is still on the side where the line begins.
  Range steps{.begin = 0, .end = b.y - a.y};
  while (steps.size() > 1) {
    const int64_t middle = std::midpoint(steps.begin, steps.end);
    ((across(middle) <= left) == (a.x <= left) ? steps.begin : steps.end) = middle;
  }
  return a.y + steps.begin;
}

void add_coco_polygon(std::span<const double> polygon, images::Size size, std::vector<Range>& runs) {
  const auto corner = [&](size_t i) {
    return GridPoint{.x = on_grid(kFine * polygon[i]), .y = on_grid(kFine * polygon[i + 1])};
  };
  const auto first_pixel_after = [](int64_t grid, int64_t pixels) {
    return std::min(std::max<int64_t>(grid + 2, 0) / kFine, pixels);
  };
  // Once sorted, the (column, row) crossings of a column come in pairs, and the pixels between a pair are
  // inside.
  std::vector<std::pair<int64_t, int64_t>> crossings;
  for (size_t i = 0; i < polygon.size(); i += 2) {
    const GridPoint from = corner(i);
    const GridPoint to = corner((i + 2) % polygon.size());
    const int64_t end = first_pixel_after(std::max(from.x, to.x), size.width);
    for (int64_t x = first_pixel_after(std::min(from.x, to.x), size.width); x < end; ++x) {
      crossings.emplace_back(x, first_pixel_after(row_of_crossing(from, to, (kFine * x) + 2), size.height));
    }
  }
  std::ranges::sort(crossings);
  for (size_t i = 0; i + 1 < crossings.size(); i += 2) {
    const Range rows{.begin = crossings[i].second, .end = crossings[i + 1].second};
    runs.push_back(rows.moved_by(crossings[i].first * size.height));
  }
}

}  // namespace

MaskRenderer::MaskRenderer(const Tile& tile) : place_(tile.place) {
  const std::vector<Box> boxes = boxes_of(tile.sample);
  shapes_.resize(boxes.size());
  const auto require = [&](bool holds) {
    if (holds) return;
    throw InputError(
        "{}: its mask fields (polygons, points and runs) do not fit its objects. Shard it again.",
        tile.sample.place());
  };
  const auto for_rows = [&](Field field, const auto& take) {
    const std::vector<double> pairs = tile.sample.read(field).numbers();
    require(pairs.size() % 2 == 0);
    for (size_t i = 0; i < pairs.size(); i += 2) {
      require(pairs[i] >= 0 && pairs[i] < static_cast<double>(boxes.size()) && pairs[i + 1] >= 0 &&
              pairs[i + 1] < 1e10);
      take(shapes_[static_cast<size_t>(pairs[i])], static_cast<int64_t>(pairs[i + 1]));
    }
  };
  const std::vector<double> points = tile.sample.read(kPoints).numbers();
  require(std::ranges::all_of(points, [](double place) { return std::abs(place) < 1e10; }));
  auto next = points.begin();
  for_rows(kPolygons, [&](Shape& shape, int64_t count) {
    require(2 * count <= points.end() - next);
    shape.polygons.emplace_back(next, next + (2 * count));
    next += 2 * count;
  });
  for_rows(kRuns, [](Shape& shape, int64_t run) {
    shape.ends.push_back(run + (shape.ends.empty() ? 0 : shape.ends.back()));
  });

  for (size_t i = 0; i < boxes.size(); ++i) {
    if (!shapes_[i].polygons.empty() || !shapes_[i].ends.empty()) continue;
    const Box& box = boxes[i];
    shapes_[i].polygons.push_back(
        {box.left, box.top, box.right(), box.top, box.right(), box.bottom(), box.left, box.bottom()});
  }
}

void MaskRenderer::draw(size_t object, Canvas canvas) const {
  const Shape& shape = shapes_.at(object);
  for (const std::vector<double>& polygon : shape.polygons) draw_polygon(polygon, canvas);
  if (!shape.ends.empty()) draw_runs(shape.ends, place_, canvas);
}

std::vector<Range> MaskRenderer::original_runs(size_t object) const {
  const Shape& shape = shapes_.at(object);
  std::vector<Range> runs;
  for (const std::vector<double>& polygon : shape.polygons) add_coco_polygon(polygon, place_.source, runs);
  for (size_t i = 1; i < shape.ends.size(); i += 2) {
    runs.push_back({.begin = shape.ends[i - 1], .end = shape.ends[i]});
  }
  return runs;
}

void MaskRenderer::draw_polygon(std::span<const double> polygon, Canvas canvas) const {
  const images::Region seen = place_.visible;
  const auto first_pixel_from = [](double place, int64_t least, int64_t most) {
    return static_cast<int64_t>(
        std::clamp(std::ceil(place - 0.5), static_cast<double>(least), static_cast<double>(most)));
  };
  const auto corner = [&](size_t i) { return place_.to_frame({.left = polygon[i], .top = polygon[i + 1]}); };
  // Scanline fill: find the (row, column) at which each edge crosses the centre line of each pixel row. Once
  // sorted, the crossings of a row come in pairs, and the pixels between a pair are inside the polygon.
  std::vector<std::pair<int64_t, int64_t>> crossings;
  for (size_t i = 0; i < polygon.size(); i += 2) {
    const Box from = corner(i);
    const Box to = corner((i + 2) % polygon.size());
    const int64_t end = first_pixel_from(std::max(from.top, to.top), seen.top, seen.bottom());
    for (int64_t y = first_pixel_from(std::min(from.top, to.top), seen.top, seen.bottom()); y < end; ++y) {
      const double x =
          std::lerp(from.left, to.left, (static_cast<double>(y) + 0.5 - from.top) / (to.top - from.top));
      crossings.emplace_back(y, first_pixel_from(x, seen.left, seen.right()));
    }
  }
  std::ranges::sort(crossings);
  for (size_t i = 0; i + 1 < crossings.size(); i += 2) {
    uint8_t* row = canvas.pixels + (crossings[i].first * canvas.stride);
    std::fill(row + crossings[i].second, row + crossings[i + 1].second, 1);
  }
}

}  // namespace dtrain::loader::detection
