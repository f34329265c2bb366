#pragma once

#include "annotated_image.hpp"

namespace dtrain {

/// A line for each object: its class, and then in fractions its centre and size, or its polygon. With
/// `has_keypoints`, what follows the box is passed over.
std::vector<Annotation> read_yolo_labels(const fs::path& path, int64_t classes, bool has_keypoints);

}  // namespace dtrain
