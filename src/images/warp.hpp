#pragma once

#include "dtrain/images/operations.hpp"

namespace dtrain::images {

/// A linear map about a fixed point, from a place in the result to the place in the source that it shows.
/// Places are measured in pixels from the image's top left corner.
struct InverseMap {
  double xx = 1;
  double xy = 0;
  double yx = 0;
  double yy = 1;
  double fixed_x = 0;
  double fixed_y = 0;
};

/// Resamples an image bilinearly, in place. The source is black outside its edges.
void warp(const PackedImage& image, const InverseMap& map);

/// Moves an image by whole pixels, in place, and leaves black behind it.
void translate(const PackedImage& image, int64_t right, int64_t down);

}  // namespace dtrain::images
