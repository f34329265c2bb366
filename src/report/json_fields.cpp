#include "json_fields.hpp"

#include <algorithm>
#include <cmath>

#include "dtrain/core/error.hpp"

namespace dtrain::report {

Json parse_or_null(std::string_view text) {
  try {
    return parse_json(text);
  } catch (const InputError&) {
    return nullptr;
  }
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
