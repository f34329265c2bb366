#include "dtrain/loader/masks.hpp"

#include <cmath>

#include "dtrain/core/error.hpp"

namespace dtrain::loader::detection {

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
  if (!shape.ends.empty()) draw_runs(shape.ends, canvas);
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

void MaskRenderer::draw_runs(std::span<const int64_t> ends, Canvas canvas) const {
  const images::Region seen = place_.visible;
  for (int64_t x = seen.left; x < seen.right(); ++x) {
    auto run = ends.begin();
    for (int64_t y = seen.top; y < seen.bottom(); ++y) {
      const Box source =
          place_.from_frame({.left = static_cast<double>(x) + 0.5, .top = static_cast<double>(y) + 0.5});
      const int64_t pixel =
          (static_cast<int64_t>(source.left) * place_.source.height) + static_cast<int64_t>(source.top);
      if (run != ends.end() && *run <= pixel) run = std::upper_bound(run, ends.end(), pixel);
      if ((run - ends.begin()) % 2 == 1) canvas.pixels[(y * canvas.stride) + x] = 1;
    }
  }
}

}  // namespace dtrain::loader::detection
