#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace dtrain {

/// As a `point`: numbers as programs write them, and no others.
constexpr char kPlainOnly = 0;

/// A number as people write it, with `point` before its fraction and perhaps marks between its thousands.
std::optional<double> parse_written_number(std::string_view text, char point);
/// Whether it is a number in any such way, or would be without a sign of currency or percent, or brackets.
bool looks_like_number(std::string_view text);
/// Such as "", "NA" or "null".
bool stands_for_nothing(std::string_view text);

/// What cells say of the sign before a fraction. Each is the first such cell with its place, or "".
struct DecimalSigns {
  std::string only_point;
  std::string only_comma;
  /// Such as 1.234 and 1,234.
  std::string either_with_point;
  std::string either_with_comma;

  void add(std::string_view cell, std::string_view place);
  void add(const DecimalSigns& more);
  /// Throws InputError if the cells disagree, or leave it open. Where `commas_are_usual`, 1.234 does.
  [[nodiscard]] char settle(bool commas_are_usual) const;
};

}  // namespace dtrain
