#include "dtrain/metrics/error_rate.hpp"

#include <boost/algorithm/string/trim.hpp>

#include <algorithm>
#include <numeric>
#include <vector>

#include "unicode.hpp"

namespace dtrain::metrics {
namespace {

template <class Sequence>
EditCounts errors_between(const Sequence& output, const Sequence& reference) {
  // Levenshtein distance: row[j] is the edits between the output so far and the reference's first j items.
  std::vector<int64_t> row(reference.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const auto& item : output) {
    int64_t diagonal = row.at(0)++;
    for (size_t j = 1; j < row.size(); ++j) {
      const int64_t replaced = diagonal + (item == reference[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return {.edits = row.back(), .reference_length = std::ssize(reference)};
}

std::u32string stripped(std::string_view utf8) {
  return boost::trim_copy_if(unicode::decode(utf8), unicode::is_space);
}

/// Splits words as jiwer does: at a space, or at two or more white-space characters, but not at a lone tab.
std::vector<std::u32string> words_of(std::string_view utf8) {
  const std::u32string whole = stripped(utf8);
  std::u32string_view text = whole;
  std::vector<std::u32string> words(text.empty() ? 0 : 1);
  while (!text.empty()) {
    const auto blanks = std::ranges::find_if_not(text, unicode::is_space) - text.begin();
    if (blanks > 1 || text.front() == ' ') {
      words.emplace_back();
    } else {
      words.back() += text.front();
    }
    text.remove_prefix(std::max<int64_t>(blanks, 1));
  }
  return words;
}

}  // namespace

EditCounts word_errors(std::string_view output, std::string_view reference) {
  return errors_between(words_of(output), words_of(reference));
}

EditCounts character_errors(std::string_view output, std::string_view reference) {
  return errors_between(stripped(output), stripped(reference));
}

}  // namespace dtrain::metrics
