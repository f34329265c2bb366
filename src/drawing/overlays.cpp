#include "drawing/overlays.hpp"

#include <fmt/format.h>

#include <cmath>
#include <utility>

#include "drawing/text_line.hpp"
#include "dtrain/core/arithmetic.hpp"

namespace dtrain::drawing {
namespace {

using images::Region;
using images::Size;

constexpr double kTint = 0.45;

int64_t longer_side(Size size) { return std::max(size.width, size.height); }
int64_t line_thickness(Size size) { return std::max<int64_t>(longer_side(size) / 320, 2); }

/// The pixels of an image of `size` that a box in `source` covers. There is always one at least.
Region pixels_of(const Box& box, Size source, Size size) {
  const auto edges = [](double begin, double end, int64_t from, int64_t to) {
    const auto edge = [&](double at, int64_t least, int64_t most) {
      const double moved = at * static_cast<double>(to) / static_cast<double>(from);
      return std::llround(std::fmin(std::fmax(moved, static_cast<double>(least)), static_cast<double>(most)));
    };
    const int64_t first = edge(begin, 0, to - 1);
    return std::pair(first, edge(end, first + 1, to) - first);
  };
  const auto [left, width] = edges(box.left, box.right(), source.width, size.width);
  const auto [top, height] = edges(box.top, box.bottom(), source.height, size.height);
  return {.left = left, .top = top, .size = {.width = width, .height = height}};
}

/// Draws a line along the inside of a region's edge.
void draw_frame(images::Image& image, Region region, int64_t thickness, Colour colour, double opacity) {
  const Size across{.width = region.size.width, .height = std::min(thickness, region.size.height)};
  const Size down{.width = std::min(thickness, region.size.width), .height = region.size.height};
  for (const Region side :
       {Region{region.left, region.top, across}, Region{region.left, region.bottom() - across.height, across},
        Region{region.left, region.top, down}, Region{region.right() - down.width, region.top, down}}) {
    fill(image, side, colour, opacity);
  }
}

/// A dark line around the box keeps it visible on its own colour.
void draw_box(images::Image& image, Region box, Colour colour) {
  const int64_t thickness = line_thickness(image.size());
  const int64_t halo = thickness / 2;
  const Region around{.left = box.left - halo,
                      .top = box.top - halo,
                      .size = {.width = box.size.width + (2 * halo), .height = box.size.height + (2 * halo)}};
  draw_frame(image, around, halo, kBlack, 0.6);
  draw_frame(image, box, thickness, colour, 1);
}

/// Looks up the pixels of an image in a grid of another size.
struct ScaledGrid {
  [[nodiscard]] int64_t column(int64_t x) const {
    return std::clamp<int64_t>(x, 0, size.width - 1) * source.width / size.width;
  }
  [[nodiscard]] int64_t row(int64_t y) const {
    return std::clamp<int64_t>(y, 0, size.height - 1) * source.height / size.height;
  }

  Size source;
  Size size;
};

/// Whether `value_at` differs between a pixel and one that is `reach` away along a row or a column.
template <class ValueAt>
bool is_near_edge(const ValueAt& value_at, int64_t x, int64_t y, int64_t reach) {
  const auto own = value_at(x, y);
  return value_at(x - reach, y) != own || value_at(x + reach, y) != own || value_at(x, y - reach) != own ||
         value_at(x, y + reach) != own;
}

/// The outline tells touching objects of one class apart.
void draw_mask(images::Image& image, Size source, std::span<const int64_t> runs, Colour colour) {
  std::vector<bool> inside(source.width * source.height);
  Range columns{.begin = source.width, .end = 0};
  for (int64_t i = 0, at = 0; i < std::ssize(runs); ++i) {
    const int64_t end = at + std::clamp<int64_t>(runs[i], 0, std::ssize(inside) - at);
    if (i % 2 == 1 && end > at) {
      std::fill(inside.begin() + at, inside.begin() + end, true);
      columns = {.begin = std::min(columns.begin, at / source.height), .end = ceil_div(end, source.height)};
    }
    at = end;
  }
  const Size size = image.size();
  const ScaledGrid grid{.source = source, .size = size};
  const auto is_inside = [&](int64_t x, int64_t y) -> bool {
    return inside[(grid.column(x) * source.height) + grid.row(y)];
  };
  const int64_t reach = line_thickness(size) / 2;
  const int64_t right = ceil_div(columns.end * size.width, source.width);
  for (int64_t x = columns.begin * size.width / source.width; x < right; ++x) {
    for (int64_t y = 0; y < size.height; ++y) {
      if (is_inside(x, y)) blend(image, x, y, colour, is_near_edge(is_inside, x, y, reach) ? 1 : kTint);
    }
  }
}

/// Finds places for the tags of an image, so that none covers another.
class TagPlaces {
 public:
  explicit TagPlaces(Size image) : image_(image) {}

  /// Tags may cover a third of the image, or they would hide what they name.
  [[nodiscard]] bool is_full() const { return 3 * area_ > image_.width * image_.height; }

  /// Tries the corners of the box, outside and inside it.
  std::optional<Region> take(Region box, Size tag) {
    for (const int64_t left : {box.left, box.right() - tag.width}) {
      for (const int64_t top : {box.top - tag.height, box.top, box.bottom(), box.bottom() - tag.height}) {
        const Region place{
            .left = std::max<int64_t>(std::min(left, image_.width - tag.width), 0), .top = top, .size = tag};
        if (top < 0 || place.bottom() > image_.height || !is_free(place)) continue;
        return keep(place);
      }
    }
    // In a low image, no corner may have room even for the first tag.
    if (!taken_.empty()) return std::nullopt;
    return keep({.left = std::max<int64_t>(std::min(box.left, image_.width - tag.width), 0), .size = tag});
  }

 private:
  [[nodiscard]] bool is_free(Region place) const {
    return std::ranges::none_of(taken_, [&](Region other) {
      return place.left < other.right() && other.left < place.right() && place.top < other.bottom() &&
             other.top < place.bottom();
    });
  }

  Region keep(Region place) {
    area_ += place.size.width * place.size.height;
    return taken_.emplace_back(place);
  }

  Size image_;
  std::vector<Region> taken_;
  int64_t area_ = 0;
};

}  // namespace

void overlay_objects(images::Image& image, Size source, std::span<const Object> objects) {
  const Size size = image.size();
  // The first objects are drawn last, to be on top.
  for (size_t i = objects.size(); i-- > 0;) {
    const Object& object = objects[i];
    if (!object.mask_runs.empty()) draw_mask(image, source, object.mask_runs, box_colour(object.name.label));
  }
  for (size_t i = objects.size(); i-- > 0;) {
    draw_box(image, pixels_of(objects[i].box, source, size), box_colour(objects[i].name.label));
  }
  const int64_t height =
      std::max(std::min(longer_side(size) / 75, std::min(size.width, size.height) / 10), kSmallestText);
  TagPlaces places(size);
  for (const Object& object : objects) {
    if (places.is_full()) break;
    const std::string score = object.score ? fmt::format(" {:.2f}", *object.score) : "";
    const TextLine line = TextLine::of_class(object.name, score, height, size.width);
    const std::optional<Region> place = places.take(pixels_of(object.box, source, size), line.size());
    if (!place) continue;
    const Colour colour = box_colour(object.name.label);
    fill(image, *place, colour);
    line.draw(image, place->left, place->top, ink_on(colour));
  }
}

void overlay_pixel_labels(images::Image& image, Size source, std::span<const int64_t> labels) {
  const Size size = image.size();
  const ScaledGrid grid{.source = source, .size = size};
  const auto label_at = [&](int64_t x, int64_t y) {
    return labels[(grid.row(y) * source.width) + grid.column(x)];
  };
  for (int64_t y = 0; y < size.height; ++y) {
    for (int64_t x = 0; x < size.width; ++x) {
      const int64_t label = label_at(x, y);
      if (label >= 0) {
        blend(image, x, y, region_colour(label), is_near_edge(label_at, x, y, 1) ? 1 : kTint);
      } else if ((x + y) % 8 < 2) {
        blend(image, x, y, (x + y) % 8 == 0 ? kWhite : kBlack, 0.7);
      }
    }
  }
}

images::Image draw_objects(images::Image image, std::span<const Object> objects) {
  constexpr int64_t kShortestLongSide = 256;
  constexpr Size kRoomForATag{.width = 96, .height = 24};
  const Size source = image.size();
  const int64_t factor = ceil_div(kShortestLongSide, longer_side(source));
  const Size size{.width = factor * source.width, .height = factor * source.height};
  image = scaled(std::move(image), size);
  if (size.width >= kRoomForATag.width && size.height >= kRoomForATag.height) {
    overlay_objects(image, source, objects);
    return image;
  }
  // A strip gets a black margin on its right or below it.
  const Size padded_source{.width = std::max(source.width, ceil_div(kRoomForATag.width, factor)),
                           .height = std::max(source.height, ceil_div(kRoomForATag.height, factor))};
  images::Image padded({.width = factor * padded_source.width, .height = factor * padded_source.height});
  fill(padded, {.size = padded.size()}, kBlack);
  std::vector<Object> boxes(objects.begin(), objects.end());
  for (Object& object : boxes) {
    if (object.mask_runs.empty()) continue;
    draw_mask(image, source, std::exchange(object.mask_runs, {}), box_colour(object.name.label));
  }
  paste(padded, 0, 0, image.view());
  overlay_objects(padded, padded_source, boxes);
  return padded;
}

}  // namespace dtrain::drawing
