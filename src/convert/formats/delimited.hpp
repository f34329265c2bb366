#pragma once

#include <optional>
#include <string>
#include <vector>

#include "convert/pipeline/warning_counts.hpp"
#include "dtrain/io/line_reader.hpp"

namespace dtrain::convert {

/// Reads the rows of a CSV or TSV file. Cells are returned without their quotes and surrounding spaces.
class DelimitedReader {
 public:
  /// Searches for the header, starting with `line`, the line last read from `lines`. The header is the first
  /// line with all `needed` columns, and determines the delimiter. Throws InputError if there is none.
  DelimitedReader(io::LineReader& lines, std::string line, const std::vector<std::string>& needed,
                  WarningCounts& warnings);
  /// Reads a file that has no header. `line` is its first row.
  DelimitedReader(io::LineReader& lines, std::string line, std::vector<std::string> columns);

  /// Returns the column names, in lower case.
  [[nodiscard]] const std::vector<std::string>& columns() const { return columns_; }
  [[nodiscard]] char delimiter() const { return delimiter_; }

  /// Returns the next row, with one cell for each column. Skips empty rows and repeats of the header. Throws
  /// BadLineError for a row with the wrong number of cells.
  std::optional<std::vector<std::string>> next();
  /// Returns the "FILE:LINE" at which the last row began.
  [[nodiscard]] const std::string& place() const { return place_; }

 private:
  std::vector<std::string> cells_from(std::string row);
  bool is_header(const std::string& line, const std::vector<std::string>& needed);

  io::LineReader& lines_;
  char delimiter_ = ',';
  std::vector<std::string> columns_;
  std::optional<std::string> first_row_;
  /// The number of cells in the first row, which may have empty cells after the last column.
  size_t width_ = 0;
  std::string place_;
};

/// Whether `word` is the column's name, or a pattern with `*` or `?` that matches it.
bool matches_column(const std::string& word, const std::string& column);

}  // namespace dtrain::convert
