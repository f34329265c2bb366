#pragma once

#include "convert/pipeline/part_file.hpp"
#include "dtrain/images/picture.hpp"

namespace dtrain {

/// A JPEG or PNG file. It is fully decoded during conversion, so that damage is found before training.
struct PictureFile {
  LinkedFile file;
  /// The pixels, after the EXIF orientation is applied.
  images::Picture picture;

  /// Throws InputError that names the file if it cannot be read or decoded.
  static PictureFile read(const fs::path& path);
  static FieldLayout layout() { return {.ragged = true, .element = Element::uint8, .encoded = true}; }
};

bool is_named_as_picture(const fs::path& file);
/// Whether the file's extension, or else its first bytes, belong to any known image format.
bool is_meant_as_picture(const fs::path& file);

}  // namespace dtrain
