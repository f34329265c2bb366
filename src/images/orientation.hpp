#pragma once

#include <span>

#include "dtrain/images/image.hpp"

namespace dtrain::images {

/// An EXIF orientation. To display the stored pixels, flip them first, and then transpose them.
struct Orientation {
  bool flips_x = false;
  bool flips_y = false;
  bool transposes = false;

  /// Parses EXIF data that begins with its TIFF header. Damaged data means no rotation, as in image viewers.
  static Orientation from_exif(std::span<const uint8_t> exif);

  [[nodiscard]] Size displayed_size(Size stored) const;
  /// Maps a region of the displayed image to the region of the stored pixels.
  [[nodiscard]] Region stored_region(Region region, Size stored) const;
  [[nodiscard]] Image upright(Image stored) const;
};

}  // namespace dtrain::images
