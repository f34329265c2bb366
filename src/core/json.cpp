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

}  // namespace dtrain
