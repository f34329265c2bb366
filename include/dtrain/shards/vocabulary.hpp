#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "dtrain/core/json.hpp"

namespace sentencepiece {
class SentencePieceProcessor;
}

namespace dtrain::shards {

/// Turns text into the token ids that shards hold, and back.
class Vocabulary {
 public:
  static constexpr std::string_view kUnknownText = "<unk>";

  /// `kind` is "word" or "char". The unknown token is <unk> or [UNK], or else `tokens[0]`. With `lower`,
  /// `encode` lowers A to Z.
  Vocabulary(std::string kind, std::vector<std::string> tokens, bool lower = false);
  /// Makes a vocabulary of kind "bpe" from a serialised SentencePiece model of any type.
  static Vocabulary from_sentencepiece(const std::string& model);

  static Vocabulary from_json(const Json& json);
  [[nodiscard]] Json to_json() const;

  /// Splits text into the tokens of a "word" or "char" vocabulary. A run of white space counts as one space.
  static std::vector<std::string_view> tokenize(std::string_view kind, std::string_view text);

  [[nodiscard]] std::vector<int32_t> encode(std::string_view text) const;
  [[nodiscard]] std::string decode(std::span<const int64_t> ids) const;
  /// The id for any token that is not in the vocabulary.
  [[nodiscard]] int32_t unknown_id() const;
  [[nodiscard]] const std::string& kind() const { return kind_; }
  [[nodiscard]] const std::vector<std::string>& tokens() const { return tokens_; }
  [[nodiscard]] int64_t size() const { return std::ssize(tokens_); }

  bool operator==(const Vocabulary& other) const { return kind_ == other.kind_ && tokens_ == other.tokens_; }

 private:
  std::string kind_;
  std::vector<std::string> tokens_;
  bool lower_;
  std::unordered_map<std::string, int32_t> ids_;
  std::shared_ptr<const sentencepiece::SentencePieceProcessor> processor_;
};

}  // namespace dtrain::shards
