#pragma once

#include <optional>
#include <string>
#include <vector>

#include "convert/formats/delimited.hpp"
#include "convert/formats/json_records.hpp"
#include "convert/pipeline/import_context.hpp"

namespace dtrain::convert {

/// Reads the rows of a CSV, TSV or JSON table. In JSON, a list x becomes the columns x[0], x[1] and so on.
class TableRows {
 public:
  /// `needed` are columns that the header must have. `names` are all columns of a file with no header. Both
  /// are in lower case. `context` must outlive the reader.
  TableRows(const fs::path& path, const std::vector<std::string>& needed,
            const std::vector<std::string>& names, ImportContext& context);

  /// Returns the column names, in lower case.
  [[nodiscard]] const std::vector<std::string>& columns() const { return columns_; }
  [[nodiscard]] bool is_json() const { return records_.has_value(); }
  [[nodiscard]] bool has_semicolons() const { return delimited_ && delimited_->delimiter() == ';'; }

  /// Returns the next valid row, with one cell for each column. Bad rows are reported to the context.
  std::optional<std::vector<std::string>> next();
  /// Returns the "FILE:LINE" at which the last row began.
  [[nodiscard]] const std::string& place() const { return place_; }

 private:
  std::optional<std::vector<std::string>> next_record();

  ImportContext& context_;
  io::LineReader lines_;
  std::optional<DelimitedReader> delimited_;
  std::optional<JsonRecordReader> records_;
  std::optional<JsonRecord> first_;
  std::vector<std::string> columns_;
  std::map<std::string, size_t> places_;
  std::string place_;
};

}  // namespace dtrain::convert
