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

/// Draws from Beta(alpha, alpha) by Ulrich's (1984) method, which needs no retries however large alpha is.
/// alpha must be over a half.
double draw_symmetric_beta(RandomGenerator& random, double alpha);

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

/// Describes the frame that a model gets for one sample: one image, a mosaic of up to four, or a blend of two
/// of those.
struct FrameLayout {
  images::Size frame;
  std::vector<Tile> tiles;
  images::ColorJitter tint;
  std::optional<images::Levels> levels;
  /// With mixup, the last `blended_tiles` tiles make a second image, which has this weight in the frame.
  size_t blended_tiles = 0;
  double blended_weight = 0;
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
  [[nodiscard]] Placement fit(images::Size source) const { return fit(source, image_.shorter); }
  /// Returns the smallest frame that holds any training layout of an image with one of these aspect codes.
  [[nodiscard]] images::Size largest_frame(std::span<const int64_t> codes) const;
  [[nodiscard]] std::optional<images::Levels> levels() const { return image_.levels; }
  [[nodiscard]] FrameLayout plain(const Sample& sample) const;
  /// Returns a random layout, which `key` alone decides. The other images of a mosaic or of mixup come from
  /// `data`. Without `may_mosaic`, there is neither.
  [[nodiscard]] FrameLayout augmented(const Sample& sample, const Dataset& data, RandomKey key,
                                      bool may_mosaic) const;

 private:
  /// How the images of one layer of a frame are arranged.
  struct Arrangement {
    bool is_mosaic = false;
    double zoom = 1;
    std::optional<int64_t> shorter;
  };

  [[nodiscard]] Placement fit(images::Size source, std::optional<int64_t> shorter) const;
  /// Adds the sample's image to the layout, alone or in a mosaic.
  void add_layer(FrameLayout& layout, const Sample& sample, const Dataset& data, const Arrangement& how,
                 RandomGenerator& random) const;

  ImageConfig image_;
  AugmentConfig augment_;
};

/// A frame's pixels, in rows that are `stride` bytes apart. Rendering leaves pixels outside the tiles alone.
struct Canvas {
  uint8_t* pixels = nullptr;
  int64_t stride = 0;
};

/// Draws a layout's images on a canvas of kPadValue, decoding only their visible parts. `cache` may be null.
void render(const FrameLayout& layout, ImageCache* cache, Canvas canvas);
/// Draws one encoded image. The caller should prefix an InputError's message with the image's name.
void render(std::span<const std::byte> encoded, std::optional<images::Levels> levels, const Placement& place,
            Canvas canvas);

}  // namespace dtrain::loader::detection
