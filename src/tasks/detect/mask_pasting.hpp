#pragma once

#include <ATen/core/Tensor.h>

#include <array>

#include "dtrain/images/image.hpp"
#include "dtrain/metrics/mask.hpp"

/// Turns a model's probabilities for one object, [height, width], into a mask of the original image. They are
/// resized first, and only then compared with 0.5.
namespace dtrain::tasks {

/// For probabilities that cover the whole image.
metrics::Mask paste_over_image(const at::Tensor& probabilities, images::Size image);

/// For probabilities that cover a box, whose `corners` are its left, top, right and bottom in the image. The
/// pixels are those that torchvision's paste_masks_in_image gives.
metrics::Mask paste_in_box(const at::Tensor& probabilities, std::array<float, 4> corners, images::Size image);

}  // namespace dtrain::tasks
