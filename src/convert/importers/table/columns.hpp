#pragma once

#include <map>
#include <string>
#include <vector>

#include "convert/formats/numbers.hpp"

namespace dtrain::convert {

/// A selected column of a table, and statistics of its cells.
struct TableColumn {
  /// At most this many distinct values are counted in a column.
  static constexpr size_t kMaxDistinctValues = 1 << 16;

  std::string name;
  /// The column's position in the file's rows.
  size_t index = 0;

  int64_t cells = 0;
  int64_t numeric_cells = 0;
  int64_t text_cells = 0;
  DecimalMarks decimal_marks;
  /// How often each non-empty value occurs. The map is cleared once there are too many values.
  std::map<std::string, int64_t, std::less<>> value_counts;
  bool has_too_many_values = false;

  /// Counts one cell. At most `max_values` distinct values are tracked.
  void add(std::string_view cell, std::string_view place, size_t max_values);
  /// Whether every row has a different text, as names and dates do. A model cannot learn from such a column.
  [[nodiscard]] bool is_unique_per_row() const {
    return !is_numeric() && cells > 8 && std::ssize(value_counts) == cells;
  }
  [[nodiscard]] bool is_numeric() const { return numeric_cells > 0 && numeric_cells >= text_cells; }
};

/// Returns the columns that a flag's values select. A value is a name in any case, the name of a JSON list,
/// or a pattern with `*` or `?`. Throws InputError if a value selects no column.
std::vector<TableColumn> select_columns(std::span<const std::string> wanted,
                                        std::span<const std::string> present, std::string_view flag,
                                        const std::string& file);

/// Splits a flag's values at their commas, and returns the names in lower case.
std::vector<std::string> column_names(std::span<const std::string> words);

}  // namespace dtrain::convert
