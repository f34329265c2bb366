#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "dtrain/core/json.hpp"

namespace dtrain {

/// Counts things of which the user should hear once, however many there are.
class Tally {
 public:
  /// `sentence` has a {} for the count and its `noun`, as in "Left out {} with no text". `place` may be
  /// empty.
  void add(std::string_view sentence, std::string_view noun, std::string_view place, int64_t count = 1);
  [[nodiscard]] std::vector<std::string> notes() const;

  [[nodiscard]] Json to_json() const;
  /// Adds what `to_json` gave.
  void add_json(const Json& json);

 private:
  struct Entry {
    std::string sentence;
    std::string noun;
    std::string first;
    int64_t count = 0;
  };

  std::vector<Entry> entries_;
};

}  // namespace dtrain
