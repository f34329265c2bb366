#pragma once

#include <span>

#include "dtrain/images/picture.hpp"

namespace dtrain::images {

/// An EXIF orientation. To display the stored pixels, flip them first, and then transpose them.
struct Orientation {
  bool reverses_x = false;
  bool reverses_y = false;
  bool swaps_axes = false;

  /// Parses EXIF data that begins with its TIFF header. Damaged data means no rotation, as in image viewers.
  static Orientation from_exif(std::span<const uint8_t> exif);

  [[nodiscard]] Size shown(Size stored) const;
  /// Maps a region of the displayed image to the region of the stored pixels.
  [[nodiscard]] Region stored_region(Region region, Size stored) const;
  [[nodiscard]] Picture upright(Picture stored) const;
};

}  // namespace dtrain::images
