#include "tokens.hpp"

#include <sentencepiece_trainer.h>

#include <algorithm>
#include <unordered_map>

#include "dtrain/core/error.hpp"

namespace dtrain {
namespace {

constexpr int64_t kDefaultPieces = 8000;

using Texts = std::vector<const std::string*>;

/// The commonest tokens first, so that a cut at `size` drops the rarest.
Vocabulary count_tokens(const Texts& texts, const std::string& kind, std::optional<int64_t> size,
                        bool lower) {
  std::unordered_map<std::string_view, int64_t> counts;
  for (const std::string* text : texts) {
    for (const std::string_view token : Vocabulary::cut(kind, *text)) ++counts[token];
  }
  counts.erase(Vocabulary::kUnknownText);
  std::vector<std::pair<int64_t, std::string_view>> ranked;
  ranked.reserve(counts.size());
  for (const auto& [token, count] : counts) ranked.emplace_back(-count, token);
  std::ranges::sort(ranked);
  std::vector<std::string> tokens = {std::string(Vocabulary::kUnknownText)};
  for (const auto& [count, token] : ranked) {
    if (std::ssize(tokens) != size) tokens.emplace_back(token);
  }
  return {kind, std::move(tokens), lower};
}

class Sentences final : public sentencepiece::SentenceIterator {
 public:
  explicit Sentences(const Texts& texts) : texts_(texts) {}
  [[nodiscard]] bool done() const override { return next_ == texts_.size(); }
  void Next() override { ++next_; }
  [[nodiscard]] const std::string& value() const override { return *texts_[next_]; }
  [[nodiscard]] sentencepiece::util::Status status() const override { return {}; }

 private:
  const Texts& texts_;
  size_t next_ = 0;
};

Vocabulary learn_pieces(const Texts& texts, int64_t size) {
  Sentences sentences(texts);
  std::string model;
  // dtrain adds its own start and end tokens. A small text may give fewer pieces than were asked for.
  const std::unordered_map<std::string, std::string> settings = {{"model_type", "bpe"},
                                                                 {"vocab_size", std::to_string(size)},
                                                                 {"hard_vocab_limit", "false"},
                                                                 {"character_coverage", "1"},
                                                                 {"unk_id", "0"},
                                                                 {"bos_id", "-1"},
                                                                 {"eos_id", "-1"},
                                                                 {"max_sentence_length", "1048576"},
                                                                 {"minloglevel", "2"}};
  const auto status = sentencepiece::SentencePieceTrainer::Train(settings, &sentences, &model);
  if (!status.ok()) {
    throw InputError(
        "cannot learn {} pieces from this text. Raise --vocab-size, or use --tokens char. SentencePiece "
        "says: {}",
        size, status.ToString());
  }
  return Vocabulary::from_sentencepiece(model);
}

std::pair<Vocabulary, Vocabulary> vocabularies(const std::vector<TextPair>& pairs,
                                               const std::vector<bool>& held_out, const TokenOptions& options,
                                               const ImportRequest& request) {
  if (!request.like.empty()) {
    const std::optional<Vocabulary>& input = request.like_legend("input").vocabulary;
    const std::optional<Vocabulary>& target = request.like_legend("target").vocabulary;
    if (!input || !target) {
      throw InputError("the dataset given to --like has no vocabulary. Give one that was made from text.");
    }
    if (options.input_kind != "auto" && options.input_kind != input->kind()) {
      throw InputError(
          "this text is to be cut by {}, but the dataset given to --like was cut by {}. Make the two agree.",
          options.input_kind, input->kind());
    }
    return {*input, *target};
  }
  Texts inputs;
  Texts targets;
  for (size_t i = 0; i < pairs.size(); ++i) {
    if (held_out[i]) continue;
    inputs.push_back(&pairs[i].input);
    targets.push_back(&pairs[i].target);
  }
  if (options.input_kind == "word" || options.input_kind == "char") {
    return {count_tokens(inputs, options.input_kind, options.size, options.lower_case_input),
            count_tokens(targets, options.target_kind, options.size, false)};
  }
  inputs.insert(inputs.end(), targets.begin(), targets.end());
  const Vocabulary joint = learn_pieces(inputs, options.size.value_or(kDefaultPieces));
  return {joint, joint};
}

void add_field(Imported& result, const std::string& field, const Vocabulary& vocabulary,
               const std::vector<TextPair>& pairs, std::string TextPair::* side) {
  Column& column = result.table.columns[field] =
      Column({.ragged = true, .shape = {}, .element = Element::int32});
  int64_t unknown = 0;
  for (size_t i = 0; i < pairs.size(); ++i) {
    const std::vector<int32_t> ids = vocabulary.encode(pairs[i].*side);
    column.push_back(std::as_bytes(std::span(ids)));
    unknown += std::ranges::count(ids, Vocabulary::kUnknown);
    result.strata[i] = std::max(result.strata[i], std::ssize(ids));
  }
  result.legends[field].vocabulary = vocabulary;
  if (unknown > 0) {
    result.notes.push_back(fmt::format("{} of the {} became {}, being outside the vocabulary.",
                                       counted(unknown, "token"), field, Vocabulary::kUnknownText));
  }
}

}  // namespace

Imported tokenise(const std::vector<TextPair>& pairs, const TokenOptions& options,
                  const ImportRequest& request) {
  Imported result;
  for (const TextPair& pair : pairs) {
    result.table.names.push_back(pair.name);
    result.held_out.push_back(request.holds_out(trim(pair.input)));
  }
  // With nothing to learn a vocabulary from, the caller has the better message.
  if (std::ranges::count(result.held_out, false) == 0) return result;
  result.strata.resize(pairs.size());
  const auto [input, target] = vocabularies(pairs, result.held_out, options, request);
  add_field(result, "input", input, pairs, &TextPair::input);
  add_field(result, "target", target, pairs, &TextPair::target);
  return result;
}

}  // namespace dtrain
