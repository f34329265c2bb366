#pragma once

#include <functional>
#include <optional>
#include <string>

#include "convert/pipeline/import_context.hpp"

namespace dtrain {

/// How to make a field's vocabulary, where --like brings none.
struct TokenOptions {
  /// "word", "char", "bpe" or "auto".
  std::string kind = "auto";
  /// The most tokens, the unknown one included.
  std::optional<int64_t> size;
  /// A SentencePiece model to use as it is.
  fs::path model;
  bool lower_case = false;

  /// `usual` is the kind that "auto" comes to.
  void declare(Keys& keys, std::string_view usual);
  [[nodiscard]] bool is_of_pieces() const { return kind != "word" && kind != "char"; }
};

/// The texts that may shape a vocabulary, in blocks that can be visited from many threads.
struct Texts {
  using Take = std::function<void(std::string_view)>;

  int64_t blocks = 0;
  std::function<void(int64_t block, const Take& take)> visit;
};

/// That of --like or of a model file, or else one learnt from the texts. "auto" is bpe.
Vocabulary vocabulary_of(const std::string& field, const Texts& texts, const TokenOptions& options,
                         const ImportRequest& request, const Intake& intake);

}  // namespace dtrain
