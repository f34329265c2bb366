#include "dtrain/metrics/error_rate.hpp"

#include <boost/algorithm/string/trim.hpp>
#include <fmt/format.h>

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

enum class Edit : uint8_t { equal, substitute, remove, insert };

/// Returns a shortest list of edits, last first, that turns `wanted` into `given`. Ties go to a deletion, and
/// then to an insertion only if that is cheaper than any match would be.
std::vector<Edit> edits_backwards(std::span<const std::u32string> wanted,
                                  std::span<const std::u32string> given) {
  const size_t columns = given.size() + 1;
  // last_edits[i × columns + j] ends the best alignment of the first i words of `wanted` with j of `given`.
  std::vector<Edit> last_edits((wanted.size() + 1) * columns, Edit::insert);
  std::vector<int64_t> row(columns);
  std::iota(row.begin(), row.end(), 0);
  for (size_t i = 1; i <= wanted.size(); ++i) {
    int64_t diagonal = row.at(0)++;
    last_edits[i * columns] = Edit::remove;
    for (size_t j = 1; j < columns; ++j) {
      const bool same = wanted[i - 1] == given[j - 1];
      const int64_t distance = std::min({diagonal + (same ? 0 : 1), row[j] + 1, row[j - 1] + 1});
      Edit edit = same ? Edit::equal : Edit::substitute;
      if (row[j - 1] < diagonal) edit = Edit::insert;
      if (row[j] < distance) edit = Edit::remove;
      last_edits[(i * columns) + j] = edit;
      diagonal = std::exchange(row[j], distance);
    }
  }
  std::vector<Edit> edits;
  for (size_t cell = last_edits.size() - 1; cell > 0;) {
    const Edit edit = edits.emplace_back(last_edits[cell]);
    cell -= (edit == Edit::insert ? 0 : columns) + (edit == Edit::remove ? 0 : 1);
  }
  return edits;
}

/// The words that both texts begin with, and those that both end with, are always aligned with each other.
std::vector<Edit> align(std::span<const std::u32string> wanted, std::span<const std::u32string> given) {
  const auto head = std::ranges::mismatch(wanted, given).in1 - wanted.begin();
  wanted = wanted.subspan(head);
  given = given.subspan(head);
  const auto tail = std::ranges::mismatch(wanted.rbegin(), wanted.rend(), given.rbegin(), given.rend()).in1 -
                    wanted.rbegin();
  const std::vector<Edit> middle =
      edits_backwards(wanted.first(wanted.size() - tail), given.first(given.size() - tail));
  std::vector<Edit> edits(head + middle.size() + tail, Edit::equal);
  std::ranges::reverse_copy(middle, edits.begin() + head);
  return edits;
}

}  // namespace

EditCounts word_errors(std::string_view output, std::string_view reference) {
  return errors_between(words_of(output), words_of(reference));
}

EditCounts character_errors(std::string_view output, std::string_view reference) {
  return errors_between(stripped(output), stripped(reference));
}

Json transcript_errors(std::string_view output, std::string_view reference) {
  static constexpr std::array kEditNames = {"equal", "substitute", "delete", "insert"};
  const std::vector<std::u32string> wanted = words_of(reference);
  const std::vector<std::u32string> given = words_of(output);
  const std::vector<Edit> edits = align(wanted, given);
  Json alignment = Json::array();
  std::vector<std::string> marked;
  auto next_wanted = wanted.begin();
  auto next_given = given.begin();
  for (const Edit edit : edits) {
    const std::string from = edit == Edit::insert ? "" : unicode::encode(*next_wanted++);
    const std::string to = edit == Edit::remove ? "" : unicode::encode(*next_given++);
    alignment.push_back(
        {{"edit", kEditNames.at(static_cast<size_t>(edit))}, {"reference", from}, {"output", to}});
    marked.push_back(edit == Edit::equal
                         ? from
                         : fmt::format("({}->{})", from.empty() ? "*" : from, to.empty() ? "*" : to));
  }
  const int64_t errors = std::ssize(edits) - std::ranges::count(edits, Edit::equal);
  const EditCounts characters = character_errors(output, reference);
  return {{"reference", reference},
          {"output", output},
          {"wer", error_rate(static_cast<double>(errors), static_cast<double>(wanted.size()))},
          {"words", wanted.size()},
          {"substitutions", std::ranges::count(edits, Edit::substitute)},
          {"deletions", std::ranges::count(edits, Edit::remove)},
          {"insertions", std::ranges::count(edits, Edit::insert)},
          {"characters", characters.reference_length},
          {"character_errors", characters.edits},
          {"diff", join(marked, " ")},
          {"alignment", alignment}};
}

}  // namespace dtrain::metrics
