#pragma once

#include <fmt/format.h>

#include <vector>

#include "dtrain/core/json.hpp"

namespace dtrain::run {

struct Warning {
  std::string kind;
  std::string message;
  /// Extra fields for the warning's event in metrics.jsonl.
  Json details = Json::object();
};

template <class... Args>
Warning make_warning(const std::string& kind, fmt::format_string<Args...> format, Args&&... args) {
  return {.kind = kind, .message = fmt::format(format, std::forward<Args>(args)...)};
}

inline void append(std::vector<Warning>& warnings, const std::vector<Warning>& more) {
  warnings.insert(warnings.end(), more.begin(), more.end());
}

}  // namespace dtrain::run
