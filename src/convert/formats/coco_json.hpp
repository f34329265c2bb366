#pragma once

#include <functional>
#include <string>

#include "json_records.hpp"

namespace dtrain {

/// Gives each element of each list in a file's one JSON object to `take`, with the list's key, and holds
/// none. Throws InputError if the file is not such an object.
void for_each_listed(const fs::path& path,
                     const std::function<void(const std::string&, const JsonRecord&)>& take);

/// The lengths of a mask's runs, from the letters that pycocotools packs them into. Nothing if they are
/// damaged.
std::optional<std::vector<int64_t>> unpack_runs(std::string_view letters);

}  // namespace dtrain
