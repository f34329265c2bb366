#pragma once

#include <string>

#include "dtrain/core/json.hpp"

namespace dtrain {

struct Warning {
  std::string kind;
  std::string message;
  /// More fields for its event.
  Json details = Json::object();
};

}  // namespace dtrain
