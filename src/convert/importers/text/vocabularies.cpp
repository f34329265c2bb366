#include "vocabularies.hpp"

#include <boost/algorithm/string/replace.hpp>
#include <boost/locale/utf.hpp>
#include <sentencepiece_trainer.h>

#include <map>
#include <ranges>
#include <set>

#include "dtrain/core/normal_forms.hpp"
#include "dtrain/core/parallel.hpp"
#include "dtrain/io/line_reader.hpp"

namespace dtrain::convert {
namespace {

constexpr int64_t kDefaultBpeSize = 8000;
/// By default there is room for at least this many tokens beside the single characters, of which Chinese has
/// thousands.
constexpr int64_t kMinLongerTokens = 2000;
/// BPE is learnt from a sample of at most about this size, since SentencePiece holds its text in memory.
constexpr double kMaxSentences = 1e6;
constexpr double kMaxSentenceBytes = 128 << 20;

/// Builds a word or character vocabulary, sorted by frequency so that --vocab-size drops the rarest tokens.
shards::Vocabulary count_tokens(const TextBlocks& texts, const TokenOptions& options,
                                const ImportContext& context) {
  using Counts = std::unordered_map<std::string, int64_t>;
  Counts counts;
  std::mutex mutex;
  context.progress().begin("counting tokens", texts.blocks);
  for_each_in_parallel(texts.blocks, context.options().threads, [&](int64_t block) {
    Counts own;
    texts.visit(block, [&](std::string_view text) {
      const std::string whole = to_nfc(text);
      for (const std::string_view token : shards::Vocabulary::tokenize(options.kind, whole)) {
        ++own[std::string(token)];
      }
    });
    const std::scoped_lock lock(mutex);
    for (const auto& [token, count] : own) counts[token] += count;
    context.progress().advance();
  });
  counts.erase(std::string(shards::Vocabulary::kUnknownText));
  std::vector<std::pair<int64_t, std::string_view>> ranked;
  ranked.reserve(counts.size());
  for (const auto& [token, count] : counts) ranked.emplace_back(-count, token);
  std::ranges::sort(ranked);
  std::vector<std::string> tokens = {std::string(shards::Vocabulary::kUnknownText)};
  for (const auto& [count, token] : ranked) {
    if (std::ssize(tokens) != options.size) tokens.emplace_back(token);
  }
  return {options.kind, std::move(tokens), options.lower_case};
}

/// Marks the text's code points in `seen`, and returns whether any was new.
bool has_new_character(std::string_view text, std::vector<bool>& seen) {
  bool has_new = false;
  for (const auto* next = text.begin(); next != text.end();) {
    const size_t point = boost::locale::utf::utf_traits<char>::decode(next, text.end());
    if (point >= seen.size() || seen[point]) continue;
    seen[point] = true;
    has_new = true;
  }
  return has_new;
}

/// Returns all texts, or for a large corpus a random sample that still contains every character.
std::vector<std::string> sentences_to_learn_from(const TextBlocks& texts, const ImportContext& context) {
  std::atomic<int64_t> count = 0;
  std::atomic<int64_t> bytes = 0;
  for_each_in_parallel(texts.blocks, context.options().threads, [&](int64_t block) {
    std::vector<int64_t> sizes;
    texts.visit(block, [&](std::string_view text) { sizes.push_back(std::ssize(text)); });
    count += std::ssize(sizes);
    bytes += sum(sizes);
  });
  const double share = std::min(kMaxSentences / static_cast<double>(count + 1),
                                kMaxSentenceBytes / static_cast<double>(bytes + 1));
  std::vector<std::string> chosen;
  std::vector<bool> seen(0x110000);
  RandomGenerator random(RandomKey().with("sentences"));
  for (int64_t block = 0; block < texts.blocks; ++block) {
    texts.visit(block, [&](std::string_view text) {
      if (has_new_character(text, seen) || (random.uniform() < share && !text.empty())) {
        // SentencePiece has no token for a tab, and leaves out any sentence that has a U+2585.
        std::ranges::replace(chosen.emplace_back(text), '\t', ' ');
        boost::replace_all(chosen.back(), "\u2585", " ");
      }
    });
  }
  return chosen;
}

/// Feeds sentences to SentencePiece, and frees each one as soon as the trainer has copied it.
class SentenceSource final : public sentencepiece::SentenceIterator {
 public:
  explicit SentenceSource(std::vector<std::string>& texts) : texts_(texts) {}
  [[nodiscard]] bool done() const override { return next_ == texts_.size(); }
  void Next() override { std::string().swap(texts_[next_++]); }
  [[nodiscard]] const std::string& value() const override { return texts_[next_]; }
  [[nodiscard]] sentencepiece::util::Status status() const override { return {}; }

 private:
  std::vector<std::string>& texts_;
  size_t next_ = 0;
};

/// Returns the number of different characters, and those that occur only a few times.
std::pair<int64_t, std::string> count_characters(std::span<const std::string> texts) {
  using Utf8 = boost::locale::utf::utf_traits<char>;
  constexpr int64_t kRareCount = 32;
  std::vector<int64_t> counts(0x110000);
  for (const std::string& text : texts) {
    for (auto next = text.begin(); next != text.end();) {
      if (const size_t point = Utf8::decode(next, text.end()); point < counts.size()) ++counts[point];
    }
  }
  std::string rare;
  for (uint32_t point = 1; point < counts.size(); ++point) {
    if (counts[point] > 0 && counts[point] <= kRareCount && point != ' ') {
      Utf8::encode(point, std::back_inserter(rare));
    }
  }
  return {std::ssize(counts) - std::ranges::count(counts, 0), rare};
}

std::string train_model(std::vector<std::string>& texts, std::optional<int64_t> given_size) {
  const auto [characters, rare] = count_characters(texts);
  const int64_t size = given_size.value_or(std::max(kDefaultBpeSize, characters + kMinLongerTokens));
  SentenceSource sentences(texts);
  std::string model;
  // dtrain adds its own start and end tokens. A small text may give fewer tokens than were asked for.
  // SentencePiece adds up its coverage in float32, and so would drop the rarest characters of a large text.
  const std::unordered_map<std::string, std::string> settings = {{"model_type", "bpe"},
                                                                 {"vocab_size", std::to_string(size)},
                                                                 {"hard_vocab_limit", "false"},
                                                                 {"character_coverage", "1"},
                                                                 {"required_chars", rare},
                                                                 {"normalization_rule_name", "identity"},
                                                                 {"unk_id", "0"},
                                                                 {"bos_id", "-1"},
                                                                 {"eos_id", "-1"},
                                                                 {"max_sentence_length", "1048576"},
                                                                 {"minloglevel", "2"}};
  const auto status = sentencepiece::SentencePieceTrainer::Train(settings, &sentences, &model);
  if (!status.ok()) {
    throw InputError(
        "cannot learn {} BPE tokens from this text. Raise --vocab-size, or use --tokens char. SentencePiece "
        "says: {}",
        size, status.ToString());
  }
  return model;
}

shards::Vocabulary learn_bpe(const TextBlocks& texts, std::optional<int64_t> size,
                             const ImportContext& context) {
  context.progress().begin("learning the vocabulary");
  std::vector<std::string> sentences = sentences_to_learn_from(texts, context);
  // With no text, return a placeholder: the conversion then reports that the source holds no samples.
  if (sentences.empty()) return {"char", {std::string(shards::Vocabulary::kUnknownText)}};
  RandomKey key;
  for (const std::string& sentence : sentences) key = key.with(checksum(bytes_of_elements(sentence)));
  return shards::Vocabulary::from_sentencepiece(
      context.cached(key, [&] { return train_model(sentences, size); }));
}

/// Reads Sockeye's JSON object of words and their ids. Its special tokens and the entries that pad its size
/// are left out, since dtrain has its own. Other tools' vocab.json files do not hold words, and are refused.
shards::Vocabulary read_sockeye_vocabulary(const fs::path& path) {
  constexpr size_t kLargestMiB = 256;
  constexpr std::array<std::string_view, 4> kSpecial = {"<pad>", "<unk>", "<s>", "</s>"};
  const std::string text = io::read_text(path, kLargestMiB);
  std::map<int64_t, std::string> by_id;
  try {
    const nlohmann::json table = parse_json_table(text);
    for (const auto& [word, id] : table.items()) {
      if (id.is_number_integer() && by_id.emplace(id.get<int64_t>(), word).second) continue;
      throw InputError("{} has no id of its own", excerpt(word));
    }
    if (!std::ranges::equal(by_id | std::views::values | std::views::take(kSpecial.size()), kSpecial)) {
      throw InputError("its first ids are not those of <pad>, <unk>, <s> and </s>");
    }
  } catch (const InputError& error) {
    throw InputError(
        "{} is not a vocabulary of Sockeye's: {}. Give a vocab.src.0.json or a SentencePiece model, or leave "
        "the flag out.",
        path.string(), error.what());
  }
  std::vector<std::string> tokens = {std::string(shards::Vocabulary::kUnknownText)};
  std::set<std::string> seen;
  for (const auto& [id, word] : by_id | std::views::drop(kSpecial.size())) {
    const std::string token = to_nfc(word);
    if (word != fmt::format("<pad{}>", id) && seen.insert(token).second) tokens.push_back(token);
  }
  return {"word", std::move(tokens)};
}

/// Reads the vocab.json of a CTC model from Hugging Face, which has an id for each character, and | for the
/// space. The ids stay as they are, since they number the model's outputs.
shards::Vocabulary read_character_ids(const fs::path& path) {
  constexpr size_t kLargestMiB = 16;
  const std::string text = io::read_text(path, kLargestMiB);
  try {
    const nlohmann::json ids = parse_json_table(text);
    std::vector<std::string> tokens(ids.size());
    for (const auto& [token, id] : ids.items()) {
      if (!id.is_number_unsigned() || id >= tokens.size() || !tokens[id.get<size_t>()].empty()) {
        throw InputError("{} has no id of its own from 0 to {}", excerpt(token), ids.size() - 1);
      }
      const bool is_special = (token.starts_with('<') && token.ends_with('>')) ||
                              (token.starts_with('[') && token.ends_with(']'));
      if (!is_special && split_characters(token).size() != 1) {
        throw InputError("{} is not one character", excerpt(token));
      }
      tokens[id.get<size_t>()] = token == "|" && !ids.contains(" ") ? " " : token;
    }
    if (!ids.contains("<unk>") && !ids.contains("[UNK]")) throw InputError("it has no <unk> or [UNK]");
    return {"char", std::move(tokens)};
  } catch (const InputError& error) {
    throw InputError(
        "{} is not a vocabulary of characters: {}. Give the vocab.json of a CTC model, or leave out --vocab.",
        path.string(), error.what());
  }
}

bool is_json_vocabulary(const TokenOptions& options) {
  return lower_case(options.model.extension().string()) == ".json";
}

shards::Vocabulary read_model(const TokenOptions& options) {
  constexpr uintmax_t kLargestModel = 256 << 20;
  if (is_json_vocabulary(options) && options.kind == "char" && !options.size) {
    return read_character_ids(options.model);
  }
  if (options.size ||
      (options.kind != "auto" && options.kind != (is_json_vocabulary(options) ? "word" : "bpe"))) {
    throw InputError("{} is a vocabulary as it is, so leave out --tokens and --vocab-size.",
                     options.model.string());
  }
  if (is_json_vocabulary(options)) return read_sockeye_vocabulary(options.model);
  std::error_code no_size;
  const bool too_large = fs::file_size(options.model, no_size) > kLargestModel && !no_size;
  const std::string model = too_large ? "" : io::read_file(options.model);
  try {
    return shards::Vocabulary::from_sentencepiece(model);
  } catch (const InputError&) {
    throw InputError(
        "{} is not a SentencePiece model of at most 256 MB. Give the .model file that spm_train writes, not "
        "the .vocab.",
        options.model.string());
  }
}

shards::Vocabulary vocabulary_from_like(const std::string& field, const TokenOptions& options,
                                        const ImportRequest& request) {
  const std::optional<shards::Vocabulary>& vocabulary = request.like_metadata(field).vocabulary;
  if (!vocabulary) {
    throw InputError("the dataset given to --like has no vocabulary for its {}. Give one of the same kind.",
                     field);
  }
  if (options.kind != "auto" && options.kind != vocabulary->kind()) {
    throw InputError(
        "this text is to be tokenized by {}, but the dataset given to --like was tokenized by {}. Make the "
        "two agree.",
        options.kind, vocabulary->kind());
  }
  if (options.size && *options.size != vocabulary->size()) {
    throw InputError("--vocab-size is {}, but the dataset given to --like has {} for its {}. Leave it out.",
                     *options.size, pluralize(vocabulary->size(), "token"), field);
  }
  if (!options.model.empty() && read_model(options) != *vocabulary) {
    throw InputError("{} is not the vocabulary of the dataset given to --like. Give only one of the two.",
                     options.model.string());
  }
  return *vocabulary;
}

/// Text that is in subwords already would be scored piece by piece, unless each piece is a token.
void refuse_subwords(const TextBlocks& texts, const ImportRequest& request) {
  int64_t all = 0;
  int64_t joined = 0;
  int64_t marked = 0;
  texts.visit_first([&](std::string_view text) {
    ++all;
    const size_t joint = text.find("@@ ");
    joined += joint != std::string_view::npos && joint > 0 && text[joint - 1] != ' ' && text[joint - 1] != '@'
                  ? 1
                  : 0;
    marked += text.starts_with("\u2581") && text.find(' ') != std::string_view::npos ? 1 : 0;
  });
  if (10 * joined <= all && 4 * marked <= all) return;
  const std::string files =
      join(std::vector<std::string>(request.sources.begin(), request.sources.end()), " or ");
  throw InputError(
      "{} has text that {} cut into subwords already, so it would be scored by pieces. Give whole words: sed "
      "-E '{}' joins them. Or keep the pieces as tokens, with --tokens word.",
      files, marked > joined ? "SentencePiece has" : "subword-nmt's @@ has",
      marked > joined ? "s/ //g; s/\u2581/ /g" : "s/@@( |$)//g");
}

}  // namespace

void TokenOptions::declare(config::Keys& keys, std::string_view usual) {
  keys.add("tokens", kind, fmt::format("the tokenizer; auto follows --like, or else is {}", usual))
      .one_of({"auto", "bpe", "char", "word"});
  keys.add("vocab-size", size, "auto",
           "the maximum vocabulary size; auto is 8000 for bpe, and all for the others")
      .between(2, 1 << 24);
  keys.add(
      "vocab", model,
      "a SentencePiece model, or the .json of Sockeye or of a CTC model, in place of learning a vocabulary");
}

shards::Vocabulary make_vocabulary(const std::string& field, const TextBlocks& texts,
                                   const TokenOptions& options, const ImportRequest& request,
                                   const ImportContext& context) {
  if (!request.like.empty()) {
    shards::Vocabulary trained = vocabulary_from_like(field, options, request);
    if (trained.kind() != "word") refuse_subwords(texts, request);
    return trained;
  }
  if (options.kind != "word" && !is_json_vocabulary(options)) refuse_subwords(texts, request);
  if (!options.model.empty()) return read_model(options);
  return options.is_bpe() ? learn_bpe(texts, options.size, context) : count_tokens(texts, options, context);
}

}  // namespace dtrain::convert
