#include "dtrain/core/text_table.hpp"

#include <algorithm>

#include "dtrain/core/text.hpp"

namespace dtrain {

std::string TextTable::str() const {
  std::vector<size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) {
      widths[i] = std::max(widths[i], split_characters(printable_line(row[i])).size());
    }
  }
  std::string text;
  for (const auto& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string cell = printable_line(row[i]);
      line += "  " + cell + std::string(widths[i] - split_characters(cell).size(), ' ');
    }
    text += line.substr(0, line.find_last_not_of(' ') + 1) + "\n";
  }
  return text;
}

}  // namespace dtrain
