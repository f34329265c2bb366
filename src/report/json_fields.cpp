#include "json_fields.hpp"

#include <algorithm>
#include <cmath>

namespace dtrain::report {

Json parse_shallow(std::string_view text) {
  constexpr int kMaxDepth = 8;
  bool too_deep = false;
  const auto within_depth = [&](int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
    too_deep |= depth > kMaxDepth;
    return !too_deep;
  };
  Json value = Json::parse(text, within_depth, /*allow_exceptions=*/false);
  if (too_deep) return nullptr;
  return value;
}

double get_number(const Json& object, const std::string& name) {
  const auto found = object.find(name);
  return found != object.end() && found->is_number() ? found->get<double>() : NAN;
}

double get_amount(const Json& object, const std::string& name) {
  const double number = get_number(object, name);
  return number > 0 ? std::min(number, 1e15) : 0;
}

int64_t get_count(const Json& object, const std::string& name) {
  return std::llround(get_amount(object, name));
}

std::string get_string(const Json& object, const std::string& name) {
  const auto found = object.find(name);
  return found != object.end() && found->is_string() ? found->get<std::string>() : "";
}

}  // namespace dtrain::report
