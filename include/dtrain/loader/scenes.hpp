#pragma once

#include <array>
#include <optional>
#include <vector>

#include "dtrain/core/box.hpp"
#include "dtrain/images/colour.hpp"
#include "dtrain/loader/pictures.hpp"

/// Pictures with objects in them, on their way to a detector.
namespace dtrain::scenes {

/// The places of the fields in a shard's list. The last three are there only for masks.
enum Field : uint8_t { kPicture, kLabels, kBoxes, kSize, kCrowd, kArea, kId, kPolygons, kPoints, kRuns };
inline constexpr std::array kFieldNames = {"input", "target", "boxes",    "size",   "crowd",
                                           "area",  "id",     "polygons", "points", "runs"};

/// What no picture covers has this level.
constexpr uint8_t kGrey = 114;

/// These two throw InputError that names the sample if its fields do not fit together.
images::Size size_of(const Shard& shard, int64_t sample);
std::vector<Box> boxes_of(const Sample& sample);

/// Stands for a picture's length in bucketing. It rises from 1, for the widest, through kSquareShape, to one
/// under twice that for the tallest.
constexpr int64_t kSquareShape = 64;
int64_t shape_of(images::Size size);
/// A size that has this shape.
images::Size size_with_shape(int64_t shape);

/// Where a picture goes in a frame.
struct Placement {
  images::Size source;
  /// The whole picture's place, which may reach outside the frame; and what is seen of it.
  images::Region whole;
  images::Region seen;
  bool mirrored = false;

  [[nodiscard]] Box to_frame(const Box& box) const;
  [[nodiscard]] Box from_frame(const Box& box) const;
};

struct Tile {
  Sample sample;
  Placement place;
};

/// What a model is shown for one sample: its picture, or a mosaic.
struct Scene {
  images::Size frame;
  std::vector<Tile> tiles;
  images::Tint tint;
};

/// An object to learn from, by its tile and its place among that sample's objects.
struct Object {
  size_t tile = 0;
  size_t place = 0;
  /// In the frame, and cut to what is seen.
  Box box;
};

/// Without crowds, and without those of which too little is seen.
std::vector<Object> objects_in(const Scene& scene);

/// Chooses scenes, from any number of threads.
class Composer {
 public:
  Composer(ImageConfig image, AugmentConfig augment) : image_(std::move(image)), augment_(augment) {}

  /// Scaled to fit image.size, in a frame of just its size.
  [[nodiscard]] Placement fit(images::Size source) const;
  /// What holds any training scene whose picture has one of these shapes.
  [[nodiscard]] images::Size largest_frame(std::span<const int64_t> shapes) const;
  [[nodiscard]] Scene plain(const Sample& sample) const;
  /// It depends on the key alone. A mosaic's other pictures are from `data`.
  [[nodiscard]] Scene augmented(const Sample& sample, const Dataset& data, RandomKey key,
                                bool may_mosaic) const;

 private:
  ImageConfig image_;
  AugmentConfig augment_;
};

/// Rows of pixels, `stride` bytes apart, with room for a frame. What no tile covers is left as it is.
struct Canvas {
  uint8_t* pixels = nullptr;
  int64_t stride = 0;
};

/// It reads and decodes no more than is seen. `cache` may be null.
void paint(const Scene& scene, PictureCache* cache, Canvas canvas);
/// Throws InputError, in words that may follow the picture's name and a colon.
void paint(std::span<const std::byte> encoded, const Placement& place, Canvas canvas);

}  // namespace dtrain::scenes
