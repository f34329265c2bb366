#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "dtrain/core/box.hpp"
#include "dtrain/images/image.hpp"

/// Draws boxes, masks and names on images, for `predict --draw` and `inspect --draw`.
namespace dtrain::drawing {

struct ClassName {
  int64_t label = 0;
  std::string text;
  /// Whether another class has the same name.
  bool is_shared = false;

  /// A class beyond `names` gets no text, and so is shown by its label.
  static ClassName of(int64_t label, std::span<const std::string> names);
};

struct Object {
  Box box;
  ClassName name;
  std::optional<double> score;
  /// Empty, or the mask over the whole image as COCO counts it: the lengths of the runs of pixels that are
  /// outside and inside it in turn, down each column.
  std::vector<int64_t> mask_runs;
};

/// Returns the image with each object's mask, box, name and score. The first objects get the first choice of
/// places for their names, and a name that finds no free place is left out. An image that is too small for
/// text is enlarged by a whole factor.
images::Image draw_objects(images::Image image, std::span<const Object> objects);

/// One sample on a sheet.
struct LabelledImage {
  /// A line under the image.
  struct Caption {
    std::optional<ClassName> name;
    std::string text;
  };

  images::Image image;
  std::string title;
  std::vector<Caption> captions;
  std::vector<Object> objects;
  /// Empty, or each pixel's class, row by row. A negative label is ignored.
  std::vector<int64_t> pixel_labels;
};

/// Lays out the samples, of which there must be one at least, in rows.
images::Image draw_sheet(std::vector<LabelledImage> samples);

}  // namespace dtrain::drawing
