#pragma once

#include <nlohmann/json.hpp>

#include <string>

namespace dtrain {

/// A JSON value that keeps its keys in insertion order, so that the files are easy to read.
using Json = nlohmann::ordered_json;

/// Serialises `value` as one line. File names need not be UTF-8, so invalid bytes become U+FFFD.
inline std::string to_json_line(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace dtrain
