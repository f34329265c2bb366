#pragma once

#include "annotated_image.hpp"

namespace dtrain {

/// Reads a YOLO label file. Each line is a class, then a box's centre and size or a polygon, in fractions of
/// the image. With `has_keypoints`, the numbers after the box are ignored.
std::vector<Annotation> read_yolo_labels(const fs::path& path, int64_t classes, bool has_keypoints);

}  // namespace dtrain
