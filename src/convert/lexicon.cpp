// A pronunciation dictionary: a word, then its phones, on each line.
#include <unordered_set>

#include "dtrain/core/error.hpp"
#include "dtrain/core/line_reader.hpp"
#include "tokens.hpp"

namespace dtrain {
namespace {

constexpr std::string_view kDigits = "0123456789";

/// "read(2)" is another way to say "read".
std::string_view without_variant_mark(std::string_view word) {
  if (word.size() < 4 || !word.ends_with(')')) return word;
  const size_t open = word.find_last_not_of(kDigits, word.size() - 2);
  const bool marked =
      open != std::string_view::npos && open > 0 && open + 2 < word.size() && word[open] == '(';
  return marked ? word.substr(0, open) : word;
}

/// Comments begin with ";;;" or "#", but CMUdict also has entries such as "#SHARP-SIGN  SH AA1 R P".
bool is_comment(std::string_view line) {
  if (line.starts_with(";;;")) return true;
  if (!line.starts_with('#')) return false;
  const bool has_lower_case = line.find_first_of("abcdefghijklmnopqrstuvwxyz") != std::string_view::npos;
  return line.size() == 1 || line[1] < 'A' || line[1] > 'Z' || has_lower_case;
}

/// The word and its phones. A tab, where there is one, ends the word, which may then hold spaces.
std::pair<std::string_view, std::vector<std::string_view>> parse_entry(std::string_view line) {
  line = trim(line.substr(0, std::min(line.find(" #"), line.find("\t#"))));
  const bool one_tab = split(line, "\t").size() == 2;
  const size_t end = std::min(line.find_first_of(one_tab ? "\t" : " \t"), line.size());
  return {trim(line.substr(0, end)), split(line.substr(end))};
}

class LexiconImporter final : public Importer {
 public:
  void declare(Keys& keys) override {
    keys.add_switch("no-stress", no_stress_, "remove the digits that mark stress: AH0 becomes AH");
    keys.add_switch("no-variants", no_variants_, "keep only the first pronunciation of each word");
  }

  [[nodiscard]] Imported read(const ImportRequest& request) const override {
    LineReader lines(request.sources.at(0));
    std::vector<TextPair> pairs;
    std::unordered_set<std::string> seen;
    int64_t variants = 0;
    while (const auto text = lines.next()) {
      const std::string_view line = trim(*text);
      if (line.empty() || is_comment(line)) continue;
      const auto [entry, phones] = parse_entry(line);
      check(entry, phones, lines);
      const std::string word = lower_case(without_variant_mark(entry));
      if (no_variants_ && !seen.insert(word).second) {
        ++variants;
        continue;
      }
      pairs.push_back({.name = lower_case(entry), .input = word, .target = pronunciation(phones)});
    }
    Imported result = tokenise(
        pairs, {.input_kind = "char", .target_kind = "word", .size = std::nullopt, .lower_case_input = true},
        request);
    if (variants > 0)
      result.notes.push_back(fmt::format("--no-variants left out {}.", counted(variants, "pronunciation")));
    return result;
  }

 private:
  static void check(std::string_view word, const std::vector<std::string_view>& phones,
                    const LineReader& lines) {
    if (phones.empty()) {
      throw InputError("{}: {} has no pronunciation. Write the word, then its phones, with spaces between.",
                       lines.place(), excerpt(word));
    }
    if (phones.front().find('.') != std::string_view::npos && parse_real(phones.front())) {
      throw InputError(
          "{}: {} is followed by {}, which looks like a probability, not a phone. Remove that column.",
          lines.place(), excerpt(word), phones.front());
    }
  }

  [[nodiscard]] std::string pronunciation(const std::vector<std::string_view>& phones) const {
    std::vector<std::string> kept;
    for (const std::string_view phone : phones) {
      const size_t letters = phone.find_last_not_of(kDigits) + 1;
      kept.emplace_back(no_stress_ && letters > 0 ? phone.substr(0, letters) : phone);
    }
    return join(kept, " ");
  }

  bool no_stress_ = false;
  bool no_variants_ = false;
};

}  // namespace

std::unique_ptr<Importer> make_lexicon_importer() { return std::make_unique<LexiconImporter>(); }

}  // namespace dtrain
