#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace dtrain {

/// `trim` and `split_words` count the no-break space, common in documents and web pages, as white space.
std::string_view trim(std::string_view text);
std::vector<std::string_view> split_words(std::string_view text);
/// Lowers only the letters A to Z, so the result does not depend on the locale.
std::string lower_case(std::string_view text);
/// Splits `text` at every character that is in `separators`, and drops the empty parts.
std::vector<std::string_view> split(std::string_view text, std::string_view separators);
std::string join(std::span<const std::string> parts, std::string_view separator);
/// Joins the first 12 parts with commas, for a message, and says how many more there are.
std::string join_abbreviated(std::span<const std::string> parts);

bool is_utf8(std::string_view text);
/// Splits UTF-8 text into its code points. Each invalid byte becomes an element of its own.
std::vector<std::string_view> split_characters(std::string_view text);

/// Makes text from a file safe for a terminal: control characters other than a line feed or a tab, and bytes
/// that are not UTF-8, are written as in \x1b.
std::string printable(std::string_view text);
/// Works as `printable`, but also escapes line feeds and tabs, for a name that must stay on its line.
std::string printable_line(std::string_view text);

/// Quotes a user's text for an error message: cut to 80 bytes, with control and invalid bytes escaped.
std::string excerpt(std::string_view text);

/// Quotes `text`, if necessary, so that a shell reads it as one word.
std::string shell_quote(std::string_view text);

/// Both parsers return nullopt unless the whole text, apart from surrounding space, is one finite number.
std::optional<int64_t> parse_integer(std::string_view text);
std::optional<double> parse_real(std::string_view text);

/// The Levenshtein distance: the fewest substitutions, insertions and deletions that turn `a` into `b`.
template <class First, class Second>
int64_t edit_distance(const First& a, const Second& b) {
  // row[j] is the distance between the items of `a` so far and the first j items of `b`.
  std::vector<int64_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const auto& item : a) {
    int64_t diagonal = row.at(0)++;
    for (size_t j = 1; j < row.size(); ++j) {
      const int64_t replaced = diagonal + (item == b[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

/// The candidate that `word` is a misspelling of: it differs only in case, or in at most a quarter of its
/// letters (one for a short word, three at most). Returns nullopt if no candidate is that close.
std::optional<std::string> closest_match(std::string_view word, std::span<const std::string> candidates);

/// Returns " Did you mean 'CANDIDATE'?" for the `closest_match`, or "" if there is none.
std::string did_you_mean(std::string_view word, std::span<const std::string> candidates);

}  // namespace dtrain
