#pragma once

#include <span>
#include <string>

#include "dtrain/core/files.hpp"

namespace dtrain {

/// Writes a JPEG of a picture, with an outline for each object in `answer`, which is predict's line for it.
/// Throws InputError if the file exists.
void draw_answer(std::span<const std::byte> encoded, const std::string& answer, const fs::path& file);

}  // namespace dtrain
