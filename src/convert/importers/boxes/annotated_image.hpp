#pragma once

#include <array>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "convert/pipeline/import_context.hpp"
#include "dtrain/images/image.hpp"

namespace dtrain::convert {

/// One annotated object in an image.
struct Annotation {
  /// Where the annotation was read, for messages.
  std::string place;
  int32_t label = 0;
  /// The box is left, top, width and height.
  std::array<double, 4> box{};
  /// The area of the object's mask, if known. Otherwise the box's area is stored.
  std::optional<double> area;
  bool crowd = false;
  bool difficult = false;
  /// Each polygon is a flat list of coordinates: x, y, x, y and so on.
  std::vector<std::vector<double>> polygons;
  /// The mask in COCO's run-length encoding: column by column, beginning with a run of background.
  std::vector<int64_t> runs;
};

/// An image file and its annotations.
struct AnnotatedImage {
  std::string name;
  std::string place;
  fs::path image_path;
  int64_t id = 0;
  /// The image size that the annotations state, if any. It is checked against the file.
  std::optional<images::Size> size;
  /// Whether coordinates are fractions of the image's width and height, rather than pixels.
  bool normalized = false;
  std::vector<Annotation> annotations;
};

struct AnnotatedImages {
  std::vector<std::string> classes;
  std::vector<int64_t> category_ids;
  int64_t count = 0;
  /// Returns one image's annotations. It is called from many threads, and throws InputError for a bad sample.
  std::function<AnnotatedImage(int64_t index, WarningCounts& warnings)> at;
};

/// Checks each image against its annotations, and makes a sample of it. With --like, labels are renumbered.
void import_annotated_images(const AnnotatedImages& dataset, const ImportRequest& request,
                             ImportContext& context);

}  // namespace dtrain::convert
