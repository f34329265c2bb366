// The `audio` importer: stores speech as log-mel features or as FLAC, and its transcripts as tokens.

#include "convert/importers/text/vocabularies.hpp"
#include "dtrain/core/parallel.hpp"
#include "dtrain/shards/dataset.hpp"
#include "manifests.hpp"
#include "speed_suffix.hpp"

namespace dtrain::convert {
namespace {

int64_t setting_from_like(std::string_view flag, std::optional<int64_t> given, int64_t from_like) {
  if (given && *given != from_like) {
    throw InputError("--{} is {}, but the dataset given to --like has {}. Leave it out.", flag, *given,
                     from_like);
  }
  return from_like;
}

/// Returns a key that keeps copies of a file, and an utterance's speed-perturbed copies, in one split.
std::string split_key_of(const Utterance& utterance) {
  constexpr uintmax_t kBytesCompared = 1 << 16;
  if (!utterance.split_key.empty()) return utterance.split_key;
  const fs::path file = utterance.recording.file;
  std::error_code absent;
  const uintmax_t size = fs::file_size(file, absent);
  std::vector<std::byte> head(absent ? 0 : std::min(size, kBytesCompared));
  // Ignore a read error here: decoding the file reports it later.
  catch_exception([&] { io::File(file, io::File::Mode::read).read_at(0, head); });
  return fmt::format("{} {} {} {}", utterance.recording.command, size, checksum(head), utterance.start);
}

/// Returns, for each utterance, the first that is a copy of it: by its key, by having the same segment of the
/// same recording, or by a name that differs only in a mark of speed. Copies of copies count too.
std::vector<size_t> find_originals(std::span<const Utterance> utterances, std::span<const std::string> keys) {
  std::vector<size_t> originals(utterances.size());
  std::iota(originals.begin(), originals.end(), 0);
  const auto original_of = [&](size_t i) {
    while (originals[i] != i) i = originals[i] = originals[originals[i]];
    return i;
  };
  std::unordered_map<uint64_t, size_t> first_uses;
  for (size_t i = 0; i < utterances.size(); ++i) {
    const Utterance& one = utterances[i];
    const fs::path file = one.recording.file;
    const std::string segment =
        fmt::format("{}/{}\n{}\n{}", file.parent_path().string(), strip_speed_suffixes(file.stem().native()),
                    one.recording.command, one.start);
    for (const std::string& key : {keys[i], segment}) {
      const size_t earlier =
          original_of(first_uses.try_emplace(RandomKey().with(key).bits(), i).first->second);
      const size_t own = original_of(i);
      originals[std::max(earlier, own)] = std::min(earlier, own);
    }
  }
  for (size_t i = 0; i < originals.size(); ++i) originals[i] = original_of(i);
  return originals;
}

std::vector<bool> held_out_of(const Corpus& corpus, const ImportRequest& request) {
  std::vector<bool> held_out(corpus.utterances.size());
  if (request.valid_fraction == 0) return held_out;
  std::vector<std::string> keys(held_out.size());
  for_each_in_parallel(std::ssize(keys), corpus.context.options().threads,
                       [&](int64_t i) { keys[i] = split_key_of(corpus.utterances[i]); });
  const std::vector<size_t> originals = find_originals(corpus.utterances, keys);
  for (size_t i = 0; i < keys.size(); ++i) held_out[i] = request.is_held_out(keys[originals[i]]);
  return held_out;
}

class AudioImporter final : public Importer {
 public:
  void declare(config::Keys& keys) override {
    tokens_.declare(keys, "char");
    keys.add("sample-rate", sample_rate_, "auto",
             "the sample rate to resample to; auto follows --like, or else is 16000")
        .between(shards::FeatureSettings::kMinSampleRate, shards::FeatureSettings::kMaxSampleRate);
    keys.add("mel-bins", mel_bins_, "auto", "mel bins per frame; auto follows --like, or else is 80")
        .between(1, shards::FeatureSettings::kMaxMelBins);
    keys.add("speeds", speeds_, "store each utterance at each of these speeds, as in 0.9,1,1.1")
        .between(0.5, 2);
    keys.add("store", store_, "what the shards keep of the audio; auto follows --like, or else is features")
        .one_of({"auto", "features", "audio"});
    keys.add_switch("noise", corpus_.is_noise,
                    "make a dataset for augment.noise, from audio with no transcripts");
    keys.add("root", corpus_.root, "the folder that relative paths start from, and commands run in");
    keys.add_switch("allow-commands", corpus_.allow_commands,
                    "run the shell commands in a manifest that you trust");
  }

  void read(const ImportRequest& request, ImportContext& context) const override {
    check_flags();
    std::set<fs::path> seen;
    for (const fs::path& source : request.sources) {
      std::error_code absent;
      if (seen.insert(fs::canonical(source, absent)).second || absent) continue;
      throw InputError("{} is among the sources twice. Give each once.", source.string());
    }
    const shards::FeatureSettings settings = feature_settings(request);
    Corpus corpus{.options = corpus_, .context = context};
    context.progress().begin("reading");
    for (const fs::path& source : request.sources) {
      const size_t before = corpus.utterances.size() + context.bad_samples().size();
      read_utterances(source, corpus);
      if (corpus.utterances.size() + context.bad_samples().size() != before) continue;
      throw empty_source_error(source, corpus);
    }
    check_flags_apply(corpus);
    ExtractionOptions options{.features = settings,
                              .speeds = speeds_,
                              .keeps_audio = keeps_audio(request),
                              .held_out = held_out_of(corpus, request)};
    if (!corpus_.is_noise) options.vocabulary = vocabulary_of(corpus, options.held_out, request);
    extract_samples(corpus, options);
  }

 private:
  [[nodiscard]] shards::Vocabulary vocabulary_of(const Corpus& corpus, const std::vector<bool>& held_out,
                                                 const ImportRequest& request) const {
    const std::vector<Utterance>& all = corpus.utterances;
    if (!all.empty() && std::ranges::all_of(all, [](const Utterance& each) { return each.text.empty(); })) {
      throw InputError("{}: this transcript and all others are empty. Fill them in.", all.front().place);
    }
    const TextBlocks texts{.blocks = 1, .visit = [&](int64_t /*block*/, const TextBlocks::Take& take) {
                             for (size_t i = 0; i < all.size(); ++i) {
                               if (!held_out[i]) take(all[i].text);
                             }
                           }};
    TokenOptions tokens = tokens_;
    const bool is_ctc_vocabulary = lower_case(tokens.model.extension().string()) == ".json";
    if (tokens.kind == "auto" && (is_ctc_vocabulary || (request.like.empty() && tokens.model.empty()))) {
      tokens.kind = "char";
    }
    return make_vocabulary("target", texts, tokens, request, corpus.context);
  }

  [[nodiscard]] bool keeps_audio(const ImportRequest& request) const {
    if (corpus_.is_noise || store_ != "auto" || request.like.empty()) {
      return corpus_.is_noise || store_ == "audio";
    }
    return open_shard(shards::DatasetFiles::find(request.like_path), 0, {"input"})->audio(0) != nullptr;
  }

  static InputError empty_source_error(const fs::path& source, const Corpus& corpus) {
    std::vector<std::string> notes = corpus.warnings.messages();
    notes.emplace_back(corpus.options.is_noise ? "Give a source with audio."
                                               : "Give a source with both audio and transcripts.");
    return InputError("{} holds no utterances. {}", source.string(), join(notes, " "));
  }

  void check_flags() const {
    if (speeds_.empty() || std::set(speeds_.begin(), speeds_.end()).size() != speeds_.size()) {
      throw InputError("--speeds cannot be {}. Give each speed once, as in 0.9,1,1.1.",
                       excerpt(config::values::write(speeds_)));
    }
    if (corpus_.is_noise && (tokens_.is_any_given() || store_ == "features" || speeds_ != std::vector{1.0})) {
      throw InputError(
          "--noise keeps the audio as it is, with no transcripts. Leave out --store, --speeds and the flags "
          "of "
          "the vocabulary.");
    }
  }

  static void check_flags_apply(const Corpus& corpus) {
    if (!corpus.options.root.empty() && !corpus.has_paths) {
      throw InputError("{}. Leave out --root.",
                       corpus.options.is_noise ? "no source is a manifest that names files"
                                               : "a LibriSpeech tree has its audio beside its transcripts");
    }
    if (corpus.options.allow_commands && !corpus.may_have_commands) {
      throw InputError("only Kaldi folders and Lhotse cuts can hold commands. Leave out --allow-commands.");
    }
  }

  [[nodiscard]] shards::FeatureSettings feature_settings(const ImportRequest& request) const {
    if (request.like.empty()) {
      const shards::FeatureSettings defaults;
      return {.sample_rate = sample_rate_.value_or(defaults.sample_rate),
              .mel_bins = mel_bins_.value_or(defaults.mel_bins)};
    }
    const std::optional<shards::FeatureSettings>& from_like = request.like_metadata("input").features;
    if (!from_like) {
      throw InputError(
          "the dataset given to --like was not made from audio. Give one from dtrain-shard audio.");
    }
    return {.sample_rate = setting_from_like("sample-rate", sample_rate_, from_like->sample_rate),
            .mel_bins = setting_from_like("mel-bins", mel_bins_, from_like->mel_bins)};
  }

  TokenOptions tokens_;
  CorpusOptions corpus_;
  std::string store_ = "auto";
  std::optional<int64_t> sample_rate_;
  std::optional<int64_t> mel_bins_;
  std::vector<double> speeds_ = {1};
};

}  // namespace

std::unique_ptr<Importer> make_audio_importer() { return std::make_unique<AudioImporter>(); }

}  // namespace dtrain::convert
