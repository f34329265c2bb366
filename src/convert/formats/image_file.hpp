#pragma once

#include "convert/pipeline/part_file.hpp"
#include "dtrain/images/picture.hpp"

namespace dtrain {

/// A JPEG or PNG file that has been decoded whole, so that no training run is the first to find it broken.
struct PictureFile {
  LinkedFile file;
  /// Upright.
  images::Picture picture;

  /// Throws InputError that names it.
  static PictureFile read(const fs::path& path);
  static FieldLayout layout() { return {.ragged = true, .element = Element::uint8, .encoded = true}; }
};

/// Whether a file of this name is meant to be a picture.
bool is_named_as_picture(const fs::path& file);
/// By its name, or else by its first bytes.
bool is_meant_as_picture(const fs::path& file);

}  // namespace dtrain
