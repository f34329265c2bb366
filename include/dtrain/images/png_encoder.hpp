#pragma once

#include <string>

#include "dtrain/images/image.hpp"

namespace dtrain::images {

/// Returns the bytes of a PNG file. `software` is stored as plain text, right after the file's header.
std::string encode_png(ImageView image, const std::string& software);

}  // namespace dtrain::images
