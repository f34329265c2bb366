#pragma once

#include <optional>
#include <string>
#include <vector>

#include "convert/pipeline/row_cache.hpp"
#include "vocabularies.hpp"

namespace dtrain {

/// The text of one field of one sample, as ids.
struct Tokens {
  /// Counts those outside the vocabulary in the piece's tally.
  Tokens(const std::string& field, const Vocabulary& vocabulary, std::string_view text, Piece& piece);

  static FieldLayout layout() { return {.ragged = true, .element = Element::int32}; }

  std::vector<int32_t> ids;
  /// The text of a target, if the ids do not spell it exactly.
  std::string_view wording;
};

/// So many cells from `first` on, of the rows that are not held out. The spool must outlive it.
Texts texts_in(const Spool& rows, size_t first, size_t count,
               const std::function<bool(Spool::Row)>& holds_out);

struct PairOptions {
  TokenOptions input;
  TokenOptions target;
  /// Whether one vocabulary is learnt from both sides. If unset, only one of pieces is.
  std::optional<bool> joint;
};

/// Turns rows of a name, an input and a target into the ragged fields `input` and `target`.
void tokenise(const Spool& pairs, const PairOptions& options, const ImportRequest& request, Intake& intake);

}  // namespace dtrain
