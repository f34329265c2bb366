#pragma once

#include <string>
#include <string_view>

#include "dtrain/core/json.hpp"

/// Lenient readers for JSON that may be damaged. A missing or mistyped field reads as NaN, 0 or "".
namespace dtrain::report {

/// The limit on one event. An `account` event of 100,000 ranks is within it.
constexpr int64_t kMaxEventBytes = int64_t{16} << 20;

/// Returns null if `parse_json` refuses the text.
Json parse_or_null(std::string_view text);

double get_number(const Json& object, const std::string& name);
/// `get_amount` and `get_count` clamp the value to between 0 and 10¹⁵, so that sums of them cannot overflow.
double get_amount(const Json& object, const std::string& name);
int64_t get_count(const Json& object, const std::string& name);
std::string get_string(const Json& object, const std::string& name);

}  // namespace dtrain::report
