#pragma once

#include <optional>
#include <string>
#include <vector>

#include "dtrain/convert/importer.hpp"

namespace dtrain {

struct TextPair {
  std::string name;
  std::string input;
  std::string target;
};

/// How to make vocabularies, where --like brings none.
struct TokenOptions {
  /// "word", "char", "bpe" or "auto". One bpe vocabulary serves both sides.
  std::string input_kind;
  std::string target_kind;
  /// The most tokens, the unknown one included.
  std::optional<int64_t> size;
  bool lower_case_input = false;
};

/// Turns pairs of texts into the ragged fields `input` and `target`.
Imported tokenise(const std::vector<TextPair>& pairs, const TokenOptions& options,
                  const ImportRequest& request);

}  // namespace dtrain
