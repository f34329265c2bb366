#pragma once

#include <optional>
#include <string>
#include <vector>

#include "convert/pipeline/row_cache.hpp"
#include "vocabularies.hpp"

namespace dtrain {

/// The token ids of one field of one sample.
struct Tokens {
  /// Tokens outside the vocabulary are counted in the warnings of `part_file`.
  Tokens(const std::string& field, const Vocabulary& vocabulary, std::string_view text, Piece& part_file);

  static FieldLayout layout() { return {.ragged = true, .element = Element::int32}; }

  std::vector<int32_t> ids;
  /// A target's original text, kept only if decoding the ids does not give it back exactly.
  std::string_view wording;
};

/// Returns `count` cells from `first` on, of each row that is not held out. `rows` must outlive the result.
Texts texts_in(const Spool& rows, size_t first, size_t count,
               const std::function<bool(Spool::Row)>& holds_out);

struct PairOptions {
  TokenOptions input;
  TokenOptions target;
  /// Whether the input and the target share one vocabulary. If unset, they share one only under BPE.
  std::optional<bool> joint;
};

/// Tokenizes rows of (name, input, target) into samples with the ragged fields `input` and `target`.
void tokenise(const Spool& pairs, const PairOptions& options, const ImportRequest& request, Intake& context);

}  // namespace dtrain
