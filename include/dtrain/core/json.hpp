#pragma once

#include <nlohmann/json.hpp>

#include <string>
#include <string_view>

namespace dtrain {

/// A JSON value that keeps its keys in insertion order, so that the files are easy to read.
using Json = nlohmann::ordered_json;

/// The deepest nesting that `parse_json` accepts. Copying or printing a value recurses as deep as it nests.
constexpr int kMaxJsonDepth = 16;

/// Parses JSON from a file. Throws InputError, with the reason alone, if the text is not JSON, is nested more
/// than `kMaxJsonDepth` deep, or has an object of over 32,768 keys.
Json parse_json(std::string_view text);

/// Parses a JSON object of plain values, with any number of keys. Throws InputError as `parse_json` does.
nlohmann::json parse_json_table(std::string_view text);

/// Serialises `value` as one line, with all control characters escaped. File names need not be UTF-8, so
/// invalid bytes become U+FFFD.
std::string to_json_line(const Json& value);

}  // namespace dtrain
