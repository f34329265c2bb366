#pragma once

#include <nlohmann/json.hpp>

#include <optional>
#include <string>
#include <vector>

#include "dtrain/core/line_reader.hpp"

namespace dtrain {

/// Not Json, which finds a key by looking through them all.
using JsonRecord = nlohmann::json;

/// The library's words, without its error number, its own count of lines, and the text, which may be long.
std::string reason_of(const JsonRecord::exception& error);

/// The objects in a file of JSON Lines, or in one JSON array, one at a time.
class JsonRecords {
 public:
  static constexpr size_t kLargestRecord = size_t{16} << 20;

  /// `line` is the one last read from `lines`, and the first that is not blank.
  JsonRecords(LineReader& lines, std::string line);

  /// Whether a file's first line with text is JSON, and not a table's.
  static bool may_begin(std::string_view line);

  /// Throws BadLine for a record that is not valid, if the next can still be found.
  std::optional<JsonRecord> next();
  /// The keys of the first record, as they were written. A JsonRecord sorts them.
  [[nodiscard]] const std::vector<std::string>& first_keys() const { return first_keys_; }
  /// Where the last record began.
  [[nodiscard]] const std::string& place() const { return place_; }

 private:
  /// Each line ends with '\n'. Nothing at the file's end.
  std::optional<char> take();
  /// Goes past the next '{', or returns false at the file's end.
  bool find_record();
  std::string rest_of_record();

  LineReader& lines_;
  std::string line_;
  size_t used_ = 0;
  bool in_array_ = false;
  std::string place_;
  std::vector<std::string> first_keys_;
};

}  // namespace dtrain
