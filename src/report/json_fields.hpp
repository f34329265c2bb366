#pragma once

#include <string>
#include <string_view>

#include "dtrain/core/json.hpp"

/// Lenient readers for JSON that may be damaged. A missing or mistyped field reads as NaN, 0 or "".
namespace dtrain::report {

/// Parses JSON without throwing. The result is not an object if the text is invalid or nested over 8 deep.
Json parse_shallow(std::string_view text);

double get_number(const Json& object, const std::string& name);
/// `get_amount` and `get_count` clamp the value to between 0 and 10¹⁵, so that sums of them cannot overflow.
double get_amount(const Json& object, const std::string& name);
int64_t get_count(const Json& object, const std::string& name);
std::string get_string(const Json& object, const std::string& name);

}  // namespace dtrain::report
