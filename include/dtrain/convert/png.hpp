#pragma once

#include <span>

#include "dtrain/core/files.hpp"
#include "dtrain/shards/field.hpp"

namespace dtrain {

bool is_png(const fs::path& path);

/// A PNG's pixels as uint8 of `shape`: [height, width] or [height, width, channels]. Colour is
/// converted as need be. Throws InputError if the size is another.
Value read_png(const fs::path& path, std::span<const int64_t> shape);

}  // namespace dtrain
