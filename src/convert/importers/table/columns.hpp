#pragma once

#include <map>
#include <string>
#include <vector>

#include "convert/formats/numbers.hpp"

namespace dtrain {

/// A column that was asked for, and what its cells are like.
struct TableColumn {
  /// Past this many, its different cells are not told apart.
  static constexpr size_t kMostKinds = 1 << 16;

  std::string name;
  /// Its place in the file's rows.
  size_t index = 0;

  int64_t cells = 0;
  int64_t numbers = 0;
  int64_t words = 0;
  DecimalSigns signs;
  /// How often each cell that is not empty comes. Empty once there are too many.
  std::map<std::string, int64_t, std::less<>> kinds;
  bool has_too_many_kinds = false;

  /// `keeps_kinds` is how many different cells are worth keeping.
  void add(std::string_view cell, std::string_view place, size_t keeps_kinds);
  /// As names and dates have, from which nothing can be learnt.
  [[nodiscard]] bool has_one_kind_a_row() const {
    return !is_numeric() && cells > 8 && std::ssize(kinds) == cells;
  }
  [[nodiscard]] bool is_numeric() const { return numbers > 0 && numbers >= words; }
};

/// The columns that the words of a flag name. A word is a name in any case, the name of a list in JSON, or a
/// pattern with `*` or `?`. Throws InputError if one names none.
std::vector<TableColumn> columns_named(std::span<const std::string> wanted,
                                       std::span<const std::string> present, std::string_view flag,
                                       const std::string& file);

/// Splits words at their commas, and puts them in lower case.
std::vector<std::string> column_names(std::span<const std::string> words);

}  // namespace dtrain
