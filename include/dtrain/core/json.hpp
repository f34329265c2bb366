#pragma once

#include <nlohmann/json.hpp>

#include <string>

namespace dtrain {

/// Keeps keys in the order written, so that people can read the files.
using Json = nlohmann::ordered_json;

/// One line of JSON. File names need not be UTF-8, so stray bytes become U+FFFD.
inline std::string to_line(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace dtrain
