#pragma once

#include <string>
#include <vector>

#include "dtrain/core/json.hpp"

namespace dtrain {

struct Warning {
  std::string kind;
  std::string message;
  /// More fields for its event.
  Json details = Json::object();
};

inline void append(std::vector<Warning>& warnings, const std::vector<Warning>& more) {
  warnings.insert(warnings.end(), more.begin(), more.end());
}

}  // namespace dtrain
