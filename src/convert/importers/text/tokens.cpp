#include "tokens.hpp"

namespace dtrain::convert {

TokenizedText::TokenizedText(const std::string& field, const shards::Vocabulary& vocabulary,
                             std::string_view text, PartFile& part_file)
    : ids(vocabulary.encode(text)) {
  if (const int64_t unknown = std::ranges::count(ids, vocabulary.unknown_id()); unknown > 0) {
    part_file.warnings().add(fmt::format("{{}} of the {} became {}, being outside the vocabulary", field,
                                         shards::Vocabulary::kUnknownText),
                             "token", "", unknown);
  }
  if (field == "target" && vocabulary.decode(std::vector<int64_t>(ids.begin(), ids.end())) != text) {
    target_text = text;
  }
}

TextBlocks texts_in(const RowCache& rows, size_t first, size_t count,
                    const std::function<bool(RowCache::Row)>& holds_out) {
  return {.blocks = rows.blocks(), .visit = [=, &rows](int64_t block, const TextBlocks::Take& take) {
            rows.visit(block, [&](RowCache::Row row) {
              if (!holds_out(row)) std::ranges::for_each(row.subspan(first, count), std::cref(take));
            });
          }};
}

void import_text_pairs(const RowCache& pairs, const TextPairOptions& options, const ImportRequest& request,
                       ImportContext& context) {
  const auto holds_out = [&](RowCache::Row row) { return request.is_held_out(row[1]); };
  const bool learns_both =
      request.like.empty() && options.input.model.empty() && options.target.model.empty();
  const bool joint = learns_both && options.joint.value_or(options.input.is_bpe());
  const shards::Vocabulary inputs =
      make_vocabulary("input", texts_in(pairs, 1, joint ? 2 : 1, holds_out), options.input, request, context);
  const shards::Vocabulary targets =
      joint ? inputs
            : make_vocabulary("target", texts_in(pairs, 2, 1, holds_out), options.target, request, context);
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
              {{"input", {.vocabulary = inputs}}, {"target", {.vocabulary = targets}}});
}

}  // namespace dtrain::convert
