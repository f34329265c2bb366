#include "dtrain/loader/detection.hpp"

#include <cmath>
#include <numbers>

#include "dtrain/core/error.hpp"

namespace dtrain::loader::detection {
namespace {

using images::Region;
using images::Size;

/// An object that the frame's edge cuts is kept if this share of its area is visible, and if the visible part
/// is at least kMinVisiblePixels wide and high (or half the object's own width and height, if that is less).
constexpr double kMinVisibleShare = 0.1;
constexpr double kMinVisiblePixels = 2;
/// A shard with at least this many samples supplies all of a mosaic's images, to avoid opening other shards.
constexpr int64_t kMinShardForMosaic = 256;

Size scaled(Size size, double factor) {
  const auto side = [&](int64_t old) {
    return std::max<int64_t>(std::llround(static_cast<double>(old) * factor), 1);
  };
  return {.width = side(size.width), .height = side(size.height)};
}

Box box_of(Region region) {
  return {.left = static_cast<double>(region.left),
          .top = static_cast<double>(region.top),
          .width = static_cast<double>(region.size.width),
          .height = static_cast<double>(region.size.height)};
}

/// Clips a tile to the frame and adds it to the layout, unless none of it is visible.
void add_tile(FrameLayout& layout, Tile tile) {
  const Region whole = tile.place.whole;
  Region& seen = tile.place.visible;
  seen.left = std::max<int64_t>(whole.left, 0);
  seen.top = std::max<int64_t>(whole.top, 0);
  seen.size = {.width = std::min(whole.right(), layout.frame.width) - seen.left,
               .height = std::min(whole.bottom(), layout.frame.height) - seen.top};
  if (seen.is_inside(layout.frame)) layout.tiles.push_back(std::move(tile));
}

Sample mosaic_partner(const Sample& sample, const Dataset& data, RandomGenerator& random) {
  if (sample.shard->size() < kMinShardForMosaic) return data.at(random.below(data.size()));
  const int64_t index = random.below(sample.shard->size());
  return {.shard = sample.shard, .index = index, .position = sample.position - sample.index + index};
}

double draw_around(RandomGenerator& random, double middle, double most) {
  return middle + (((2 * random.uniform()) - 1) * most);
}

/// Blends `other` into the canvas in whole numbers, so that every CPU gives the same bits.
void blend_into(Canvas canvas, Canvas other, Size frame, double weight) {
  constexpr int kWhole = 256;
  const auto share = static_cast<int>(std::lround(weight * kWhole));
  const int64_t count = frame.width * images::kChannels;
  for (int64_t y = 0; y < frame.height; ++y) {
    uint8_t* row = canvas.pixels + (y * canvas.stride);
    const uint8_t* theirs = other.pixels + (y * other.stride);
    for (int64_t i = 0; i < count; ++i) {
      row[i] = static_cast<uint8_t>(((row[i] * (kWhole - share)) + (theirs[i] * share) + (kWhole / 2)) >> 8);
    }
  }
}

/// Resizes and tints the visible part of one image into its place on the canvas.
void draw_tile(ImageSource& source, const Placement& place, const images::ColorJitter& tint, Canvas canvas) {
  if (const Size found = source.size(); found != place.source) {
    throw InputError("the image is {} by {}, but its size field says {} by {}", found.width, found.height,
                     place.source.width, place.source.height);
  }
  const Region window{.left = place.mirrored ? place.whole.right() - place.visible.right()
                                             : place.visible.left - place.whole.left,
                      .top = place.visible.top - place.whole.top,
                      .size = place.visible.size};
  images::Resizer resizer({.size = place.source}, place.whole.size, window);
  if (place.mirrored) resizer.flip_horizontally();
  uint8_t* corner =
      canvas.pixels + (place.visible.top * canvas.stride) + (place.visible.left * images::kChannels);
  resizer.apply(source.read(resizer.input_region()), tint, corner, canvas.stride);
}

}  // namespace

double draw_symmetric_beta(RandomGenerator& random, double alpha) {
  const double radius = std::sqrt(1 - std::pow(random.uniform(), 2 / ((2 * alpha) - 1)));
  return (1 + (radius * std::cos(2 * std::numbers::pi * random.uniform()))) / 2;
}

Size size_of(const shards::Shard& shard, int64_t sample) {
  const std::vector<double> sides = shard.read(kSize, sample).numbers();
  const auto is_side = [](double side) { return side >= 1 && side <= images::kMaxPixels; };
  if (sides.size() != 2 || !std::ranges::all_of(sides, is_side)) {
    throw InputError("{}: its size is not a height and a width in pixels. Correct that field.",
                     shard.place(sample));
  }
  return {.width = std::llround(sides[1]), .height = std::llround(sides[0])};
}

std::vector<Box> boxes_of(const Sample& sample) {
  const std::vector<double> numbers = sample.read(kBoxes).numbers();
  const int64_t count = sample.shard->length(kLabels, sample.index);
  for (const Field field : {kBoxes, kCrowd, kArea}) {
    const int64_t values =
        sample.shard->length(field, sample.index) * product(sample.shard->layout(field).shape);
    if (sample.shard->layout(field).ragged && values == count * (field == kBoxes ? 4 : 1)) continue;
    throw InputError("{} has {}, but {} in its field {}. Give each object a row of that ragged field.",
                     sample.place(), pluralize(count, "object"), pluralize(values, "number"),
                     kFieldNames.at(field));
  }
  if (const FieldLayout& id = sample.shard->layout(kId); id.ragged || product(id.shape) != 1) {
    throw InputError("{}: its id is {}. Give each image one whole number.", sample.place(), id.str());
  }
  for (const double area : sample.read(kArea).numbers()) {
    if (std::isfinite(area) && area >= 0) continue;
    throw InputError("{}: an object's area is {:g}. Give its area in pixels, or the area of its box.",
                     sample.place(), area);
  }
  std::vector<Box> boxes;
  for (size_t i = 0; i < numbers.size(); i += 4) {
    const Box& box = boxes.emplace_back(Box{numbers[i], numbers[i + 1], numbers[i + 2], numbers[i + 3]});
    if (std::isfinite(box.right() + box.bottom()) && box.width >= 0 && box.height >= 0) continue;
    throw InputError("{}: a box is {:g} by {:g} at ({:g}, {:g}). Give its left, top, width and height.",
                     sample.place(), box.width, box.height, box.left, box.top);
  }
  return boxes;
}

int64_t aspect_code(Size size) {
  if (size.height <= size.width) return ceil_div(kSquareAspect * size.height, size.width);
  return (2 * kSquareAspect) - ceil_div(kSquareAspect * size.width, size.height);
}

Size size_with_aspect(int64_t code) {
  return {.width = std::min(kSquareAspect, (2 * kSquareAspect) - code),
          .height = std::min(kSquareAspect, code)};
}

Box Placement::to_frame(const Box& box) const {
  const Box place = box_of(whole);
  const double across = place.width / static_cast<double>(source.width);
  const double down = place.height / static_cast<double>(source.height);
  return {.left = mirrored ? place.right() - (box.right() * across) : place.left + (box.left * across),
          .top = place.top + (box.top * down),
          .width = box.width * across,
          .height = box.height * down};
}

Box Placement::from_frame(const Box& box) const {
  const Box place = box_of(whole);
  const double across = static_cast<double>(source.width) / place.width;
  const double down = static_cast<double>(source.height) / place.height;
  return {.left = (mirrored ? place.right() - box.right() : box.left - place.left) * across,
          .top = (box.top - place.top) * down,
          .width = box.width * across,
          .height = box.height * down};
}

std::vector<Object> visible_objects(const FrameLayout& layout) {
  std::vector<Object> objects;
  for (size_t tile = 0; tile < layout.tiles.size(); ++tile) {
    const auto& [sample, place] = layout.tiles[tile];
    const std::vector<Box> boxes = boxes_of(sample);
    const std::vector<double> crowds = sample.read(kCrowd).numbers();
    for (size_t i = 0; i < boxes.size(); ++i) {
      const Box whole = place.to_frame(boxes[i]).intersection(box_of(place.whole));
      const Box seen = whole.intersection(box_of(place.visible));
      const auto is_enough = [](double part, double all) {
        return part >= std::min(kMinVisiblePixels, all / 2);
      };
      // A box thinner than this many pixels could have zero size once its corners are rounded to float.
      constexpr double kThinnest = 0.01;
      if (crowds[i] != 0 || std::min(seen.width, seen.height) < kThinnest) continue;
      if (seen.area() >= kMinVisibleShare * whole.area() && is_enough(seen.width, whole.width) &&
          is_enough(seen.height, whole.height)) {
        objects.push_back({.tile = tile, .index = i, .box = seen});
      }
    }
  }
  return objects;
}

Placement LayoutBuilder::fit(Size source, std::optional<int64_t> shorter) const {
  const auto [least, most] = std::minmax(source.width, source.height);
  const double factor =
      std::min(static_cast<double>(image_.size) / static_cast<double>(most),
               static_cast<double>(shorter.value_or(image_.size)) / static_cast<double>(least));
  const Region all{.size = scaled(source, factor)};
  return {.source = source, .whole = all, .visible = all};
}

Size LayoutBuilder::largest_frame(std::span<const int64_t> codes) const {
  if (augment_.mosaic > 0) return {.width = image_.size, .height = image_.size};
  const std::optional<int64_t> shorter =
      augment_.shorter.empty() ? image_.shorter : std::ranges::max(augment_.shorter);
  Size frame;
  for (const int64_t code : codes) {
    const Size own = fit(size_with_aspect(code), shorter).whole.size;
    frame = {.width = std::max(frame.width, own.width), .height = std::max(frame.height, own.height)};
  }
  return frame;
}

FrameLayout LayoutBuilder::plain(const Sample& sample) const {
  const Placement place = fit(size_of(*sample.shard, sample.index));
  return {.frame = place.whole.size, .tiles = {{.sample = sample, .place = place}}, .levels = image_.levels};
}

FrameLayout LayoutBuilder::augmented(const Sample& sample, const Dataset& data, RandomKey key,
                                     bool may_mosaic) const {
  RandomGenerator random(key);
  Arrangement how{.is_mosaic = random.uniform() < augment_.mosaic && may_mosaic,
                  .zoom = draw_around(random, 1, augment_.scale),
                  .shorter = image_.shorter};
  if (!augment_.shorter.empty()) {
    how.shorter = augment_.shorter[RandomGenerator(key.with("shorter")).below(std::ssize(augment_.shorter))];
  }
  FrameLayout layout{.frame = how.is_mosaic
                                  ? Size{.width = image_.size, .height = image_.size}
                                  : fit(size_of(*sample.shard, sample.index), how.shorter).whole.size,
                     .tint = {.hue = draw_around(random, 0, augment_.hue),
                              .saturation = draw_around(random, 1, augment_.saturation),
                              .brightness = draw_around(random, 1, augment_.brightness)},
                     .levels = image_.levels};
  add_layer(layout, sample, data, how, random);

  RandomGenerator mixing(key.with("mixup"));
  if (!may_mosaic || mixing.uniform() >= augment_.mixup) return layout;
  layout.blended_weight = draw_symmetric_beta(mixing, augment_.mixup_alpha);
  const Sample partner = mosaic_partner(sample, data, mixing);
  how.zoom = draw_around(mixing, 1, augment_.scale);
  if (!how.is_mosaic) {
    // The frame has the first image's shape, so the second is scaled to fit in it.
    const Box own = box_of(fit(size_of(*partner.shard, partner.index), how.shorter).whole);
    const Box frame = box_of({.size = layout.frame});
    how.zoom *= std::min(frame.width / own.width, frame.height / own.height);
  }
  const size_t first = layout.tiles.size();
  add_layer(layout, partner, data, how, mixing);
  layout.blended_tiles = layout.tiles.size() - first;
  return layout;
}

void LayoutBuilder::add_layer(FrameLayout& layout, const Sample& sample, const Dataset& data,
                              const Arrangement& how, RandomGenerator& random) const {
  // (x, y) is the centre of a single image, or the point at which a mosaic's four images meet.
  const auto middle = [&](int64_t side) {
    const double shifted = draw_around(random, 0.5, augment_.shift);
    return static_cast<double>(side) * draw_around(random, shifted, how.is_mosaic ? how.zoom / 2 : 0);
  };
  const double x = middle(layout.frame.width);
  const double y = middle(layout.frame.height);

  const int64_t own = random.below(4);
  for (int64_t corner = 0; corner < (how.is_mosaic ? 4 : 1); ++corner) {
    const Sample one = how.is_mosaic && corner != own ? mosaic_partner(sample, data, random) : sample;
    Tile tile{.sample = one, .place = fit(size_of(*one.shard, one.index), how.shorter)};
    tile.place.mirrored = random.below(2) == 1 && augment_.flip;
    Region& whole = tile.place.whole;
    whole.size = scaled(whole.size, how.zoom);
    if (how.is_mosaic) {
      whole.left = std::llround(x) - (corner % 2 == 0 ? whole.size.width : 0);
      whole.top = std::llround(y) - (corner < 2 ? whole.size.height : 0);
    } else {
      whole.left = std::llround(x - (static_cast<double>(whole.size.width) / 2));
      whole.top = std::llround(y - (static_cast<double>(whole.size.height) / 2));
    }
    add_tile(layout, std::move(tile));
  }
}

void render(const FrameLayout& layout, ImageCache* cache, Canvas canvas) {
  const auto draw = [&](std::span<const Tile> tiles, Canvas onto) {
    for (const Tile& tile : tiles) {
      with_image(tile.sample, kImage, layout.levels, cache,
                 [&](ImageSource& source) { draw_tile(source, tile.place, layout.tint, onto); });
    }
  };
  const std::span<const Tile> tiles = layout.tiles;
  draw(tiles.first(tiles.size() - layout.blended_tiles), canvas);
  if (layout.blended_tiles == 0) return;
  std::vector<uint8_t> pixels(layout.frame.bytes(), kPadValue);
  const Canvas second{.pixels = pixels.data(), .stride = layout.frame.width * images::kChannels};
  draw(tiles.last(layout.blended_tiles), second);
  blend_into(canvas, second, layout.frame, layout.blended_weight);
}

void render(std::span<const std::byte> encoded, std::optional<images::Levels> levels, const Placement& place,
            Canvas canvas) {
  ImageSource source(encoded, levels);
  draw_tile(source, place, {}, canvas);
}

}  // namespace dtrain::loader::detection
