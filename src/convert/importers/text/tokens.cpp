#include "tokens.hpp"

#include <algorithm>

namespace dtrain {

Tokens::Tokens(const std::string& field, const Vocabulary& vocabulary, std::string_view text,
               Piece& part_file)
    : ids(vocabulary.encode(text)) {
  if (const int64_t unknown = std::ranges::count(ids, vocabulary.unknown()); unknown > 0) {
    part_file.tally().add(fmt::format("{{}} of the {} became {}, being outside the vocabulary", field,
                                      Vocabulary::kUnknownText),
                          "token", "", unknown);
  }
  if (field == "target" && vocabulary.decode(std::vector<int64_t>(ids.begin(), ids.end())) != text) {
    wording = text;
  }
}

Texts texts_in(const Spool& rows, size_t first, size_t count,
               const std::function<bool(Spool::Row)>& holds_out) {
  return {.blocks = rows.blocks(), .visit = [=, &rows](int64_t block, const Texts::Take& take) {
            rows.visit(block, [&](Spool::Row row) {
              if (!holds_out(row)) std::ranges::for_each(row.subspan(first, count), std::cref(take));
            });
          }};
}

void tokenise(const Spool& pairs, const PairOptions& options, const ImportRequest& request, Intake& context) {
  const auto holds_out = [&](Spool::Row row) { return request.holds_out(row[1]); };
  const bool learns_both =
      request.like.empty() && options.input.model.empty() && options.target.model.empty();
  const bool joint = learns_both && options.joint.value_or(options.input.is_of_pieces());
  const Vocabulary inputs =
      vocabulary_of("input", texts_in(pairs, 1, joint ? 2 : 1, holds_out), options.input, request, context);
  const Vocabulary targets =
      joint ? inputs
            : vocabulary_of("target", texts_in(pairs, 2, 1, holds_out), options.target, request, context);

  const auto work = [&](Spool::Row row, Piece& part_file) {
    const Tokens input("input", inputs, row[1], part_file);
    const Tokens target("target", targets, row[2], part_file);
    part_file.add({.name = row[0],
                   .values = {bytes_in(input.ids), bytes_in(target.ids)},
                   .wording = target.wording,
                   .stratum = std::max(std::ssize(input.ids), std::ssize(target.ids)),
                   .held_out = holds_out(row)});
  };
  context.run(pairs.jobs({{"input", Tokens::layout()}, {"target", Tokens::layout()}}, work),
              {{"input", {.vocabulary = inputs}}, {"target", {.vocabulary = targets}}});
}

}  // namespace dtrain
