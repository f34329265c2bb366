#include "tokens.hpp"

#include "dtrain/core/normal_forms.hpp"

namespace dtrain::convert {

TokenizedText::TokenizedText(const std::string& field, const shards::Vocabulary& vocabulary,
                             std::string_view text, PartFile& part_file)
    : ids(vocabulary.encode(text)) {
  if (const int64_t unknown = std::ranges::count(ids, vocabulary.unknown_id()); unknown > 0) {
    part_file.warnings().add(fmt::format("{{}} of the {} became {}, being outside the vocabulary", field,
                                         shards::Vocabulary::kUnknownText),
                             "token", "", unknown);
  }
  if (field != "target") return;
  const std::string decoded = vocabulary.decode(std::vector<int64_t>(ids.begin(), ids.end()));
  if (decoded == text) return;
  // A model that can write only composed accents is scored against those, which are the same text.
  const std::string composed = to_nfc(text);
  if (decoded != composed) target_text = vocabulary.kind() == "bpe" ? std::string(text) : composed;
}

TextBlocks texts_in(const RowCache& rows, std::vector<size_t> cells,
                    const std::function<bool(RowCache::Row)>& holds_out) {
  return {.blocks = rows.blocks(),
          .visit = [&rows, cells = std::move(cells), holds_out](int64_t block, const TextBlocks::Take& take) {
            rows.visit(block, [&](RowCache::Row row) {
              if (holds_out(row)) return;
              for (const size_t cell : cells) take(row[cell]);
            });
          }};
}

std::string bleu_tokens_for(const TextBlocks& targets, ImportContext& context) {
  int64_t all = 0;
  int64_t han = 0;
  int64_t others = 0;
  // UTF-8 sorts as code points do. The others are Thai and Lao, Burmese, Khmer, and Japanese kana.
  targets.visit_first([&](std::string_view text) {
    for (const std::string_view letter : split_characters(text)) {
      const auto is_in = [&](std::string_view first, std::string_view last) {
        return letter >= first && letter <= last;
      };
      ++all;
      han += is_in("\u3400", "\u9fff") ? 1 : 0;
      others += is_in("\u0e00", "\u109f") || is_in("\u1780", "\u17ff") || is_in("\u3040", "\u30ff") ? 1 : 0;
    }
  });
  if (3 * (han + others) <= all) return "";
  const char* tokens = 10 * others > han + others ? "char" : "zh";
  context.note(
      fmt::format("The target's script has no spaces, so BLEU will use sacreBLEU's {} tokens.", tokens));
  return tokens;
}

void import_text_pairs(const RowCache& pairs, const TextPairOptions& options, const ImportRequest& request,
                       ImportContext& context) {
  const auto holds_out = [&](RowCache::Row row) { return request.is_held_out(row[1]); };
  const bool learns_both =
      request.like.empty() && options.input.model.empty() && options.target.model.empty();
  const bool joint = learns_both && options.joint.value_or(options.input.is_bpe());
  const shards::Vocabulary inputs = make_vocabulary(
      "input", texts_in(pairs, joint ? std::vector<size_t>{1, 2} : std::vector<size_t>{1}, holds_out),
      options.input, request, context);
  const TextBlocks target_texts = texts_in(pairs, {2}, holds_out);
  const shards::Vocabulary targets =
      joint ? inputs : make_vocabulary("target", target_texts, options.target, request, context);
  if (!learns_both && options.joint && *options.joint != (inputs == targets)) {
    throw InputError("--joint is {}, but {} gives the source and the target {}. Leave it out.",
                     *options.joint, request.like.empty() ? "--vocab" : "--like",
                     inputs == targets ? "one vocabulary" : "two vocabularies");
  }

  const auto work = [&](RowCache::Row row, PartFile& part_file) {
    const TokenizedText input("input", inputs, row[1], part_file);
    const TokenizedText target("target", targets, row[2], part_file);
    part_file.add({.name = row[0],
                   .values = {bytes_of_elements(input.ids), bytes_of_elements(target.ids)},
                   .target_text = target.target_text,
                   .stratum = std::max(std::ssize(input.ids), std::ssize(target.ids)),
                   .held_out = holds_out(row)});
  };
  context.run(pairs.jobs({{"input", TokenizedText::layout()}, {"target", TokenizedText::layout()}}, work),
              {{"input", {.vocabulary = inputs}},
               {"target", {.vocabulary = targets, .scoring = bleu_tokens_for(target_texts, context)}}});
}

void import_texts(const RowCache& rows, const TokenOptions& options, const ImportRequest& request,
                  ImportContext& context) {
  const auto holds_out = [&](RowCache::Row row) { return request.is_held_out(row[1]); };
  const shards::Vocabulary vocabulary =
      make_vocabulary("input", texts_in(rows, {1}, holds_out), options, request, context);
  const auto work = [&](RowCache::Row row, PartFile& part_file) {
    const TokenizedText input("input", vocabulary, row[1], part_file);
    part_file.add({.name = row[0],
                   .values = {bytes_of_elements(input.ids)},
                   .stratum = std::ssize(input.ids),
                   .held_out = holds_out(row)});
  };
  context.run(rows.jobs({{"input", TokenizedText::layout()}}, work), {{"input", {.vocabulary = vocabulary}}});
}

}  // namespace dtrain::convert
