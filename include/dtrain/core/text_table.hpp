#pragma once

#include <string>
#include <vector>

namespace dtrain {

/// A table of text to print in aligned columns. The first row is the heading.
struct TextTable {
  std::vector<std::vector<std::string>> rows;

  /// The table for a terminal: each line is indented by two spaces and ends with a newline.
  [[nodiscard]] std::string str() const;
};

}  // namespace dtrain
