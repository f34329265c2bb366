#pragma once

#include "convert/pipeline/part_file.hpp"
#include "dtrain/convert/folder_listing.hpp"
#include "dtrain/images/image.hpp"

namespace dtrain::convert {

/// An image file. It is fully decoded during conversion, so that damage is found before training.
struct ImageFile {
  LinkedFile file;
  /// The pixels, after the EXIF orientation is applied.
  images::Image image;
  /// Whether the file has more than 8 bits in a channel.
  bool is_deep = false;

  /// Throws InputError that names the file if it cannot be read or decoded.
  static ImageFile read(const fs::path& path);
  static FieldLayout layout() { return {.ragged = true, .element = ElementType::uint8, .encoded = true}; }
};

bool has_image_extension(const fs::path& file);

}  // namespace dtrain::convert
