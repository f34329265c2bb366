#pragma once

#include "dtrain/drawing/drawing.hpp"

namespace dtrain::drawing {

/// The height of a capital letter, in pixels, below which text is hard to read.
constexpr int64_t kSmallestText = 11;

/// Both functions draw on an image that was scaled from `source`, the size that their other arguments refer
/// to.
void overlay_objects(images::Image& image, images::Size source, std::span<const Object> objects);
/// Tints each class's pixels, and hatches the ignored ones.
void overlay_pixel_labels(images::Image& image, images::Size source, std::span<const int64_t> labels);

}  // namespace dtrain::drawing
