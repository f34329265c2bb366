#pragma once

#include <optional>
#include <string>
#include <vector>

#include "convert/formats/delimited.hpp"
#include "convert/formats/json_records.hpp"
#include "convert/pipeline/import_context.hpp"

namespace dtrain {

/// The rows of a table in any of its forms. In JSON, a list x has the columns x[0], x[1] and so on.
class TableRows {
 public:
  /// `needed` are columns that the header must have. `names` are all those of a file that has no header. Both
  /// are in lower case. The intake must outlive it.
  TableRows(const fs::path& path, const std::vector<std::string>& needed,
            const std::vector<std::string>& names, Intake& intake);

  /// In lower case.
  [[nodiscard]] const std::vector<std::string>& columns() const { return columns_; }
  [[nodiscard]] bool is_json() const { return records_.has_value(); }
  [[nodiscard]] bool has_semicolons() const { return delimited_ && delimited_->delimiter() == ';'; }

  /// A cell for each column, after any bad rows.
  std::optional<std::vector<std::string>> next();
  /// Where the last row began.
  [[nodiscard]] const std::string& place() const { return place_; }

 private:
  std::optional<std::vector<std::string>> next_record();

  Intake& intake_;
  LineReader lines_;
  std::optional<DelimitedReader> delimited_;
  std::optional<JsonRecords> records_;
  std::optional<JsonRecord> first_;
  std::vector<std::string> columns_;
  std::map<std::string, size_t> places_;
  std::string place_;
};

}  // namespace dtrain
