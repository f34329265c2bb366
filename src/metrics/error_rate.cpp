#include "dtrain/metrics/error_rate.hpp"

#include <boost/algorithm/string/trim.hpp>

#include "dtrain/core/text.hpp"
#include "unicode.hpp"

namespace dtrain::metrics {
namespace {

template <class Sequence>
EditCounts errors_between(const Sequence& output, const Sequence& reference) {
  return {.edits = edit_distance(output, reference), .reference_length = std::ssize(reference)};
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
