#include "dtrain/core/json.hpp"

#include <array>

#include "dtrain/core/error.hpp"

namespace dtrain {

Json parse_json(std::string_view text) {
  // An ordered object compares each new key with all earlier ones. This allows one object of 32,768 keys.
  constexpr int64_t kMaxComparisons = int64_t{1} << 29;
  std::array<int64_t, kMaxJsonDepth + 1> keys{};
  int64_t comparisons = 0;
  // The checks are a pass of their own that keeps nothing, since with a callback the parser takes quadratic
  // time to build a list of objects.
  const auto check_limits = [&](int depth, Json::parse_event_t event, const Json& /*value*/) {
    const bool opens =
        event == Json::parse_event_t::object_start || event == Json::parse_event_t::array_start;
    if (opens && depth >= kMaxJsonDepth) throw InputError("it is nested more than {} deep", kMaxJsonDepth);
    if (event == Json::parse_event_t::object_start) keys.at(depth + 1) = 0;
    if (event == Json::parse_event_t::key) comparisons += keys.at(depth)++;
    if (comparisons > kMaxComparisons) throw InputError("its objects have too many keys");
    return false;
  };
  try {
    [[maybe_unused]] const Json nothing = Json::parse(text, check_limits);
    return Json::parse(text);
  } catch (const Json::exception& error) {
    throw InputError("it is not JSON: {:.200}", error.what());
  }
}

nlohmann::json parse_json_table(std::string_view text) {
  const auto refuse_nesting = [](int depth, nlohmann::json::parse_event_t event,
                                 const nlohmann::json& /*value*/) {
    const bool opens =
        event == Json::parse_event_t::object_start || event == Json::parse_event_t::array_start;
    if (opens && depth > 0) throw InputError("it is nested");
    return true;
  };
  try {
    nlohmann::json table = nlohmann::json::parse(text, refuse_nesting);
    if (!table.is_object()) throw InputError("it is no JSON object");
    return table;
  } catch (const nlohmann::json::exception& error) {
    throw InputError("it is not JSON: {:.200}", error.what());
  }
}

std::string to_json_line(const Json& value) {
  std::string line = value.dump(-1, ' ', false, Json::error_handler_t::replace);
  // JSON allows DEL and the C1 controls as they are, but a terminal would obey them.
  for (size_t at = 0; (at = line.find_first_of("\x7f\xc2", at)) != std::string::npos; ++at) {
    const size_t bytes = line[at] == '\x7f' ? 1 : 2;
    const auto code = static_cast<unsigned char>(line[at + bytes - 1]);
    if (code < 0xa0) line.replace(at, bytes, fmt::format("\\u{:04x}", code));
  }
  return line;
}

}  // namespace dtrain
