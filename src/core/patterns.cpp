#include "dtrain/core/patterns.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <vector>

#include "dtrain/core/error.hpp"
#include "dtrain/core/text.hpp"

namespace dtrain {

bool matches_pattern(const std::string& pattern, const std::string& name) {
  const std::string within = pattern + (pattern.ends_with('.') ? "*" : ".*");
  return fnmatch(pattern.c_str(), name.c_str(), 0) == 0 || fnmatch(within.c_str(), name.c_str(), 0) == 0;
}

bool matches_any_pattern(std::span<const std::string> patterns, const std::string& name) {
  return std::ranges::any_of(patterns,
                             [&](const std::string& pattern) { return matches_pattern(pattern, name); });
}

void check_patterns(std::string_view key, std::span<const std::string> patterns,
                    std::span<const std::string> names) {
  for (const std::string& pattern : patterns) {
    if (std::ranges::any_of(names, std::bind_front(matches_pattern, pattern))) continue;
    std::vector<std::string> modules;
    for (const std::string& name : names) {
      const std::string top = name.substr(0, name.find('.'));
      if (std::ranges::count(modules, top) == 0) modules.push_back(top);
    }
    throw InputError("{}: {} matches nothing in the model, whose names begin with {}. Correct the pattern.",
                     key, excerpt(pattern), join_abbreviated(modules));
  }
}

}  // namespace dtrain
