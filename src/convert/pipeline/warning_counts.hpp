#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "dtrain/core/json.hpp"

namespace dtrain::convert {

/// Counts repeated warnings, so that each is printed once, with its count and its first location.
class WarningCounts {
 public:
  /// The {} in `sentence` becomes the count and `noun`, as in "Left out {} with no text". `place` may be "".
  void add(std::string_view sentence, std::string_view noun, std::string_view place, int64_t count = 1);
  [[nodiscard]] std::vector<std::string> messages() const;

  [[nodiscard]] Json to_json() const;
  /// Adds the counts that another object's `to_json` returned.
  void add_json(const Json& json);

 private:
  struct Entry {
    std::string sentence;
    std::string noun;
    std::string first_place;
    int64_t count = 0;
  };

  std::vector<Entry> entries_;
};

}  // namespace dtrain::convert
