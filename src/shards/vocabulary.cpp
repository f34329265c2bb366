#include "dtrain/shards/vocabulary.hpp"

#include <boost/algorithm/hex.hpp>
#include <sentencepiece_processor.h>

#include "dtrain/core/error.hpp"
#include "dtrain/core/normal_forms.hpp"
#include "dtrain/core/text.hpp"

namespace dtrain::shards {

Vocabulary::Vocabulary(std::string kind, std::vector<std::string> tokens, bool lower)
    : kind_(std::move(kind)), tokens_(std::move(tokens)), lower_(lower) {
  for (size_t id = 0; id < tokens_.size(); ++id) ids_.emplace(tokens_[id], static_cast<int32_t>(id));
}

Vocabulary Vocabulary::from_sentencepiece(const std::string& model) {
  auto processor = std::make_shared<sentencepiece::SentencePieceProcessor>();
  if (!processor->LoadFromSerializedProto(model).ok()) throw InputError("its SentencePiece model is damaged");
  std::vector<std::string> tokens;
  tokens.reserve(processor->GetPieceSize());
  for (int id = 0; id < processor->GetPieceSize(); ++id) tokens.emplace_back(processor->IdToPiece(id));
  Vocabulary vocabulary("bpe", std::move(tokens));
  vocabulary.processor_ = std::move(processor);
  return vocabulary;
}

Vocabulary Vocabulary::from_json(const Json& json) {
  const auto kind = json.at("kind").get<std::string>();
  if (kind == "bpe") {
    return from_sentencepiece(boost::algorithm::unhex(json.at("sentencepiece_hex").get<std::string>()));
  }
  if (kind != "word" && kind != "char") throw InputError("its tokens are of unknown kind {}", excerpt(kind));
  return {kind, json.at("tokens").get<std::vector<std::string>>(), json.value("lower_case", false)};
}

Json Vocabulary::to_json() const {
  Json json = {{"kind", kind_}, {"lower_case", lower_}, {"tokens", tokens_}};
  if (processor_) json["sentencepiece_hex"] = boost::algorithm::hex(processor_->serialized_model_proto());
  return json;
}

std::vector<std::string_view> Vocabulary::tokenize(std::string_view kind, std::string_view text) {
  if (kind == "word") return split_words(text);
  std::vector<std::string_view> letters;
  for (const std::string_view word : split_words(text)) {
    if (!letters.empty()) letters.emplace_back(" ");
    for (const std::string_view letter : split_characters(word)) letters.push_back(letter);
  }
  return letters;
}

std::vector<int32_t> Vocabulary::encode(std::string_view text) const {
  std::string plain = lower_ ? lower_case(text) : std::string(text);
  if (processor_) {
    // SentencePiece has no token for a tab, and those that dtrain-shard learns do not normalise text.
    std::ranges::replace(plain, '\t', ' ');
    std::vector<int32_t> best = processor_->EncodeAsIds(plain);
    for (const auto normalize : {to_nfc, to_nfkc}) {
      const int64_t unknown = std::ranges::count(best, unknown_id());
      if (unknown == 0) break;
      std::vector<int32_t> other = processor_->EncodeAsIds(normalize(plain));
      if (std::ranges::count(other, unknown_id()) < unknown) best = std::move(other);
    }
    return best;
  }
  const std::string whole = to_nfc(plain);
  std::vector<int32_t> ids;
  for (const std::string_view token : tokenize(kind_, whole)) {
    const auto found = ids_.find(std::string(token));
    ids.push_back(found == ids_.end() ? unknown_id() : found->second);
  }
  return ids;
}

int32_t Vocabulary::unknown_id() const {
  if (processor_) return processor_->unk_id();
  for (const char* name : {"<unk>", "[UNK]"}) {
    if (const auto found = ids_.find(name); found != ids_.end()) return found->second;
  }
  return 0;
}

std::string Vocabulary::decode(std::span<const int64_t> ids) const {
  if (processor_) return processor_->DecodeIds(std::vector<int>(ids.begin(), ids.end()));
  std::vector<std::string> tokens;
  for (const int64_t id : ids) tokens.push_back(tokens_.at(id));
  return join(tokens, kind_ == "word" ? " " : "");
}

}  // namespace dtrain::shards
