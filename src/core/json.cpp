#include "dtrain/core/json.hpp"

#include "dtrain/core/error.hpp"

namespace dtrain {

Json parse_json(std::string_view text) {
  const auto limit_depth = [](int depth, Json::parse_event_t /*event*/, const Json& /*value*/) {
    if (depth > kMaxJsonDepth) throw InputError("it is nested more than {} deep", kMaxJsonDepth);
    return true;
  };
  try {
    return Json::parse(text, limit_depth);
  } catch (const Json::exception& error) {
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
