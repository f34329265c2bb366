#pragma once

#include <optional>
#include <string>
#include <vector>

#include "convert/pipeline/warning_counts.hpp"
#include "dtrain/core/line_reader.hpp"

namespace dtrain {

/// The rows of a CSV or TSV file. Cells come without their quotes and the space around them.
class DelimitedReader {
 public:
  /// Looks for the header from `line` on, which is the one last read from `lines`. The header is the first
  /// line that has all the `needed` columns, and it settles the delimiter. Throws InputError if there is
  /// none.
  DelimitedReader(LineReader& lines, std::string line, const std::vector<std::string>& needed, Tally& tally);
  /// For a file with no header, whose first row is `line`.
  DelimitedReader(LineReader& lines, std::string line, std::vector<std::string> columns);

  /// In lower case.
  [[nodiscard]] const std::vector<std::string>& columns() const { return columns_; }
  [[nodiscard]] char delimiter() const { return delimiter_; }

  /// A cell for each column. Empty rows and repeats of the header are passed over. Throws BadLine for
  /// a row of another width.
  std::optional<std::vector<std::string>> next();
  /// Where the last row began.
  [[nodiscard]] const std::string& place() const { return place_; }

 private:
  std::vector<std::string> cells_from(std::string row);
  bool is_header(const std::string& line, const std::vector<std::string>& needed);

  LineReader& lines_;
  char delimiter_ = ',';
  std::vector<std::string> columns_;
  std::optional<std::string> first_row_;
  /// The cells of the first row, which may have empty ones after the last column.
  size_t width_ = 0;
  std::string place_;
};

/// Whether `word` is the column's name, or a pattern with `*` or `?` that matches it.
bool names_column(const std::string& word, const std::string& column);

}  // namespace dtrain
