#pragma once

#include <functional>
#include <string>

#include "json_records.hpp"

namespace dtrain {

/// Streams a file that holds one JSON object: calls `take` with the key of each top-level list and each of
/// its elements, and keeps none in memory. Throws InputError if the file is not such an object.
void for_each_listed(const fs::path& path,
                     const std::function<void(const std::string&, const JsonRecord&)>& take);

/// Decodes pycocotools' compressed RLE string into a mask's run lengths. Returns nothing if it is invalid.
std::optional<std::vector<int64_t>> unpack_runs(std::string_view letters);

}  // namespace dtrain
