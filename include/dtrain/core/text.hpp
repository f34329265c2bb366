#pragma once

#include <cstdint>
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

/// Quotes a user's text for an error message: cut to 80 bytes, with control and invalid bytes escaped.
std::string excerpt(std::string_view text);

/// Quotes `text`, if necessary, so that a shell reads it as one word.
std::string shell_quote(std::string_view text);

/// Both parsers return nullopt unless the whole text, apart from surrounding space, is one finite number.
std::optional<int64_t> parse_integer(std::string_view text);
std::optional<double> parse_real(std::string_view text);

/// The candidate with the least edit distance from `word`, or "" if there is no candidate.
std::string closest_match(std::string_view word, std::span<const std::string> candidates);

}  // namespace dtrain
