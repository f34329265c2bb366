#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace dtrain::convert {

/// Decodes pycocotools' compressed RLE string into a mask's run lengths. Returns nothing if it is invalid.
std::optional<std::vector<int64_t>> decode_rle(std::string_view letters);

}  // namespace dtrain::convert
