#pragma once

#include <functional>
#include <string>

#include "dtrain/convert/run_lengths.hpp"
#include "json_records.hpp"

namespace dtrain::convert {

/// Streams a file that holds one JSON object: calls `take` with the key of each top-level list and each of
/// its elements, and keeps none in memory. Throws InputError if the file is not such an object.
void for_each_list_element(const fs::path& path,
                           const std::function<void(const std::string&, const JsonRecord&)>& take);

}  // namespace dtrain::convert
