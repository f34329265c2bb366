#pragma once

#include <optional>
#include <string>
#include <vector>

#include "convert/pipeline/row_cache.hpp"
#include "vocabularies.hpp"

namespace dtrain::convert {

/// The token ids of one field of one sample.
struct TokenizedText {
  /// Tokens outside the vocabulary are counted in the warnings of `part_file`.
  TokenizedText(const std::string& field, const shards::Vocabulary& vocabulary, std::string_view text,
                PartFile& part_file);

  static FieldLayout layout() { return {.ragged = true, .element = ElementType::int32}; }

  std::vector<int32_t> ids;
  /// A target's original text, kept only if decoding the ids does not give it back exactly.
  std::string target_text;
};

/// Returns some cells of each row that is not held out. `rows` must outlive the result.
TextBlocks texts_in(const RowCache& rows, std::vector<size_t> cells,
                    const std::function<bool(RowCache::Row)>& holds_out);

/// Returns "zh" or "char" if the targets are in a script with no spaces, which BLEU's usual tokens would
/// score as 0, and else "".
std::string bleu_tokens_for(const TextBlocks& targets, ImportContext& context);

struct TextPairOptions {
  TokenOptions input;
  TokenOptions target;
  /// Whether the input and the target share one vocabulary. If unset, they share one only under BPE.
  std::optional<bool> joint;
};

/// Tokenizes rows of (name, input, target) into samples with the ragged fields `input` and `target`.
void import_text_pairs(const RowCache& pairs, const TextPairOptions& options, const ImportRequest& request,
                       ImportContext& context);

/// Tokenizes rows of (name, text) into samples with the one ragged field `input`.
void import_texts(const RowCache& rows, const TokenOptions& options, const ImportRequest& request,
                  ImportContext& context);

}  // namespace dtrain::convert
