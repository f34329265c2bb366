#pragma once

#include <array>

#include "dtrain/core/box.hpp"
#include "dtrain/images/colour.hpp"
#include "dtrain/loader/image_loader.hpp"

/// Loads and augments images with their boxes, for object detection. A "frame" is the detector's input image.
namespace dtrain::loader::detection {

/// The indices of a detection dataset's fields. kPolygons, kPoints and kRuns are opened only for masks.
enum Field : uint8_t { kImage, kLabels, kBoxes, kSize, kCrowd, kArea, kId, kPolygons, kPoints, kRuns };
inline constexpr std::array kFieldNames = {"input", "target", "boxes",    "size",   "crowd",
                                           "area",  "id",     "polygons", "points", "runs"};

/// The pixel value, in every channel, of the parts of a frame that no image covers.
constexpr uint8_t kPadValue = 114;

/// Both functions throw an InputError that names the sample if its fields are invalid or inconsistent.
images::Size size_of(const shards::Shard& shard, int64_t sample);
std::vector<Box> boxes_of(const Sample& sample);

/// Images are bucketed by an aspect-ratio code in place of a length. The code rises from 1 for the widest
/// image, through kSquareAspect, to 2 × kSquareAspect - 1 for the tallest.
constexpr int64_t kSquareAspect = 64;
int64_t aspect_code(images::Size size);
/// Returns some size whose aspect-ratio code is `code`.
images::Size size_with_aspect(int64_t code);

/// Where a source image goes in a frame.
struct Placement {
  images::Size source;
  /// `whole` is the scaled image's region, which may reach outside the frame. `visible` is the part inside.
  images::Region whole;
  images::Region visible;
  bool mirrored = false;

  [[nodiscard]] Box to_frame(const Box& box) const;
  [[nodiscard]] Box from_frame(const Box& box) const;
};

struct Tile {
  Sample sample;
  Placement place;
};

/// Describes the frame that a model gets for one sample: one image, or a mosaic of up to four.
struct FrameLayout {
  images::Size frame;
  std::vector<Tile> tiles;
  images::ColorJitter tint;
  std::optional<images::Levels> levels;
};

/// A training target: object number `index` of the sample in tile number `tile`.
struct Object {
  size_t tile = 0;
  size_t index = 0;
  /// The object's box in the frame's coordinates, clipped to its visible part.
  Box box;
};

/// Returns the objects to train on, leaving out crowds and objects of which too little is visible.
std::vector<Object> visible_objects(const FrameLayout& layout);

/// Decides the layout of each sample's frame, without reading pixels. Any number of threads may use it.
class LayoutBuilder {
 public:
  LayoutBuilder(ImageConfig image, AugmentConfig augment)
      : image_(std::move(image)), augment_(std::move(augment)) {}

  /// Scales an image to fit image.size and image.shorter, in a frame of exactly the scaled size.
  [[nodiscard]] Placement fit(images::Size source) const;
  /// Returns the smallest frame that holds any training layout of an image with one of these aspect codes.
  [[nodiscard]] images::Size largest_frame(std::span<const int64_t> codes) const;
  [[nodiscard]] std::optional<images::Levels> levels() const { return image_.levels; }
  [[nodiscard]] FrameLayout plain(const Sample& sample) const;
  /// Returns a random layout, which `key` alone decides. A mosaic's other three images come from `data`.
  [[nodiscard]] FrameLayout augmented(const Sample& sample, const Dataset& data, RandomKey key,
                                      bool may_mosaic) const;

 private:
  ImageConfig image_;
  AugmentConfig augment_;
};

/// A frame's pixels, in rows that are `stride` bytes apart. Rendering leaves pixels outside the tiles alone.
struct Canvas {
  uint8_t* pixels = nullptr;
  int64_t stride = 0;
};

/// Draws a layout's images on the canvas, decoding only their visible parts. `cache` may be null.
void render(const FrameLayout& layout, ImageCache* cache, Canvas canvas);
/// Draws one encoded image. The caller should prefix an InputError's message with the image's name.
void render(std::span<const std::byte> encoded, std::optional<images::Levels> levels, const Placement& place,
            Canvas canvas);

}  // namespace dtrain::loader::detection
