// The `lexicon` importer, for a pronunciation dictionary: each line has a word and then its phones.
#include <unordered_set>

#include "tokens.hpp"

namespace dtrain::convert {
namespace {

constexpr std::string_view kDigits = "0123456789";

/// Strips CMUdict's variant mark: "read(2)" is a second pronunciation of "read".
std::string_view without_variant_mark(std::string_view word) {
  if (word.size() < 4 || !word.ends_with(')')) return word;
  const size_t open = word.find_last_not_of(kDigits, word.size() - 2);
  const bool marked =
      open != std::string_view::npos && open > 0 && open + 2 < word.size() && word[open] == '(';
  return marked ? word.substr(0, open) : word;
}

std::string without_stress(std::string_view phone) {
  const size_t letters = phone.find_last_not_of(kDigits) + 1;
  return std::string(letters > 0 ? phone.substr(0, letters) : phone);
}

/// Comments begin with ";;;" or "#", but CMUdict also has entries such as "#SHARP-SIGN  SH AA1 R P".
bool is_comment(std::string_view line) {
  if (line.starts_with(";;;")) return true;
  if (!line.starts_with('#')) return false;
  const bool has_lower_case = line.find_first_of("abcdefghijklmnopqrstuvwxyz") != std::string_view::npos;
  return line.size() == 1 || line[1] < 'A' || line[1] > 'Z' || has_lower_case;
}

struct Entry {
  std::string word;
  std::vector<std::string> phones;
};

/// If the line has a tab, the tab ends the word, which may then contain spaces.
Entry parse_entry(std::string_view line, const io::LineReader& lines) {
  const size_t end =
      line.find('\t') != std::string_view::npos ? line.find('\t') : split_words(line).at(0).size();
  const std::vector<std::string_view> phones = split_words(line.substr(end));
  const Entry entry{.word = lower_case(trim(line.substr(0, end))), .phones = {phones.begin(), phones.end()}};
  if (line.find('\r') != std::string_view::npos) {
    throw io::BadLineError("{}: {} has a carriage return within it. Save the file with one kind of line end.",
                           lines.place(), excerpt(line));
  }
  if (phones.empty()) {
    throw io::BadLineError(
        "{}: {} has no pronunciation. Write the word, then its phones, with spaces between.", lines.place(),
        excerpt(line));
  }
  return entry;
}

/// Detects a file in the wrong format. One line may just have odd symbols, so only all lines together count.
class FormatCheck {
 public:
  void add(const Entry& entry) {
    if (!first_) first_ = entry;
    all_have_commas_ &= entry.word.find_first_of(",;") != std::string::npos;
    all_begin_with_numbers_ &= parse_real(entry.phones.front()).has_value();
    all_end_with_numbers_ &= parse_real(entry.phones.back()).has_value();
  }

  void check(const fs::path& path) const {
    if (first_ && all_have_commas_) {
      throw InputError(
          "{}: every word has a comma or a semicolon in it, as {} does. If this is a table, save it with "
          "tabs.",
          path.string(), excerpt(first_->word));
    }
    if (first_ && (all_begin_with_numbers_ || all_end_with_numbers_)) {
      throw InputError(
          "{}: every pronunciation begins or ends with a number, as {} does. If that is a probability or a "
          "count, remove its column.",
          path.string(), excerpt(join(first_->phones, " ")));
    }
  }

 private:
  std::optional<Entry> first_;
  bool all_have_commas_ = true;
  bool all_begin_with_numbers_ = true;
  bool all_end_with_numbers_ = true;
};

std::optional<Entry> next_entry(io::LineReader& lines, WarningCounts& warnings) {
  while (const std::optional<std::string> text = lines.next()) {
    const std::string_view line = trim(*text);
    const size_t comment = is_comment(line) ? 0 : std::min(line.find(" #"), line.find("\t#"));
    if (comment != std::string_view::npos) warnings.add("Left out {}", "comment", "");
    if (!line.empty() && comment > 0) return parse_entry(trim(line.substr(0, comment)), lines);
  }
  return std::nullopt;
}

/// Whether the dataset given to --like has phones with no stress marks.
bool like_lacks_stress(const ImportRequest& request) {
  const std::optional<shards::Vocabulary>& vocabulary = request.like_metadata("target").vocabulary;
  return vocabulary && std::ranges::all_of(vocabulary->tokens(), [](const std::string& phone) {
           return without_stress(phone) == phone;
         });
}

class LexiconImporter final : public Importer {
 public:
  void declare(config::Keys& keys) override {
    keys.add_switch("no-stress", no_stress_, "remove the digits that mark stress: AH0 becomes AH");
    keys.add_switch("no-variants", no_variants_, "keep only the first pronunciation of each word");
  }

  void read(const ImportRequest& request, ImportContext& context) const override {
    if (no_stress_ && request.like_metadata("target").vocabulary && !like_lacks_stress(request)) {
      throw InputError("the dataset given to --like has stress marks. Leave out --no-stress.");
    }
    const bool drop_stress = no_stress_ || like_lacks_stress(request);
    io::LineReader lines(request.sources.at(0));
    FormatCheck format_check;
    RowCache pairs(3, context);
    std::unordered_set<std::string> seen;
    while (std::optional<Entry> entry =
               context.skip_bad_lines([&] { return next_entry(lines, context.warnings()); })) {
      format_check.add(*entry);
      const std::string word(without_variant_mark(entry->word));
      if (no_variants_ && !seen.insert(word).second) {
        context.warnings().add("--no-variants left out {}", "pronunciation", "");
        continue;
      }
      if (drop_stress) std::ranges::transform(entry->phones, entry->phones.begin(), without_stress);
      pairs.add({entry->word, word, join(entry->phones, " ")});
    }
    format_check.check(request.sources[0]);
    pairs.flush();
    import_text_pairs(pairs, {.input = {.kind = "char", .lower_case = true}, .target = {.kind = "word"}},
                      request, context);
  }

 private:
  bool no_stress_ = false;
  bool no_variants_ = false;
};

}  // namespace

std::unique_ptr<Importer> make_lexicon_importer() { return std::make_unique<LexiconImporter>(); }

}  // namespace dtrain::convert
