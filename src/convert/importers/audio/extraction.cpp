#include "convert/importers/text/tokens.hpp"
#include "dtrain/audio/compression.hpp"
#include "dtrain/audio/effects.hpp"
#include "dtrain/audio/features.hpp"
#include "speed_suffix.hpp"
#include "utterance_audio.hpp"

namespace dtrain::convert {
namespace {

/// Noise is stored in pieces, so that the loader reads little of a long recording, and draws from each
/// recording in proportion to its length. A last piece under `kShortestRest` is dropped.
constexpr double kNoisePieceSeconds = 10;
constexpr double kShortestRest = 1;

/// The indices of one job's utterances, grouped by recording and sorted by start time.
using Job = std::vector<size_t>;

std::vector<Job> plan_jobs(const std::vector<Utterance>& utterances) {
  std::map<Recording, size_t> first_uses;
  std::vector<std::tuple<size_t, double, size_t>> order;
  order.reserve(utterances.size());
  for (size_t i = 0; i < utterances.size(); ++i) {
    order.emplace_back(first_uses.try_emplace(utterances[i].recording, i).first->second, utterances[i].start,
                       i);
  }
  std::ranges::sort(order);
  const int64_t size = ImportJobs::items_per_job(std::ssize(utterances));
  std::vector<Job> jobs;
  for (const auto& [first_use, start, i] : order) {
    const Recording& recording = utterances[i].recording;
    // A command's utterances stay in one job, so that it runs once. A long file may be split across jobs.
    const bool same_command =
        !jobs.empty() && !recording.command.empty() && recording == utterances[jobs.back().back()].recording;
    if (jobs.empty() || (std::ssize(jobs.back()) >= size && !same_command)) jobs.emplace_back();
    jobs.back().push_back(i);
  }
  return jobs;
}

/// Makes the samples of one job.
class Extractor {
 public:
  Extractor(const ExtractionOptions& options, const audio::Filterbank& filterbank, const fs::path& root,
            PartFile& part_file)
      : options_(options),
        filterbank_(filterbank),
        sample_rate_(options.features.sample_rate),
        part_file_(part_file),
        decoder_(root, sample_rate_, part_file.warnings()) {}

  void add_speech(const Utterance& utterance, const shards::Vocabulary& vocabulary, bool held_out) {
    const Waveform waveform = decoder_.decode(utterance);
    std::vector<std::vector<float>> copies;
    for (const double speed : options_.speeds) {
      if (is_too_short(copies.emplace_back(waveform.played(sample_rate_, speed)), utterance)) return;
    }
    for (size_t i = 0; i < copies.size(); ++i) {
      const TokenizedText target("target", vocabulary, utterance.text, part_file_);
      const std::vector<std::byte> input = stored(copies[i]);
      part_file_.add({.name = with_speed_suffix(utterance.name, options_.speeds[i]),
                      .values = {input, bytes_of_elements(target.ids)},
                      .target_text = target.target_text,
                      .stratum = std::max(frames_of(copies[i]), std::ssize(target.ids)),
                      .held_out = held_out});
    }
  }

  void add_noise(const Utterance& recording, bool held_out) {
    decoder_.decode_in_pieces(recording, kNoisePieceSeconds, [&](const Waveform& piece, double start) {
      if (start > 0 && static_cast<double>(piece.samples.size()) < kShortestRest * piece.rate) return;
      const std::vector<float> samples = piece.played(sample_rate_);
      if (is_too_short(samples, recording)) return;
      if (audio::mean_power(samples) == 0) {
        return part_file_.warnings().add("Left out {} of digital silence", "piece", recording.place);
      }
      const std::vector<std::byte> input = stored(samples);
      part_file_.add({.name = start > 0 ? fmt::format("{}+{}", recording.name, start) : recording.name,
                      .values = {input},
                      .stratum = frames_of(samples),
                      .held_out = held_out});
    });
  }

 private:
  [[nodiscard]] int64_t frames_of(std::span<const float> samples) const {
    return audio::count_frames(std::ssize(samples), sample_rate_);
  }

  bool is_too_short(std::span<const float> samples, const Utterance& utterance) {
    if (frames_of(samples) > 0) return false;
    part_file_.warnings().add("Left out {} shorter than one window of 25 ms", "utterance", utterance.place);
    return true;
  }

  [[nodiscard]] std::vector<std::byte> stored(std::span<const float> samples) const {
    if (options_.keeps_audio) return audio::compress(samples, sample_rate_);
    const std::vector<float> features = filterbank_.features(samples);
    const std::span<const std::byte> bytes = bytes_of_elements(features);
    return {bytes.begin(), bytes.end()};
  }

  const ExtractionOptions& options_;
  const audio::Filterbank& filterbank_;
  int64_t sample_rate_;
  PartFile& part_file_;
  UtteranceDecoder decoder_;
};

}  // namespace

void extract_samples(const Corpus& corpus, const ExtractionOptions& options) {
  const audio::Filterbank filterbank(options.features.sample_rate, options.features.mel_bins);
  const std::vector<Utterance>& utterances = corpus.utterances;
  const std::vector<Job> jobs = plan_jobs(utterances);
  const auto digest = [&](int64_t job) {
    RandomKey key(options.keeps_audio ? 1 : 0);
    for (const size_t i : jobs[job]) {
      key = key.with(utterance_digest(utterances[i], corpus.options.root)).with(options.held_out[i] ? 1 : 0);
    }
    return key;
  };
  const auto work = [&](int64_t job, PartFile& part_file) {
    Extractor extractor(options, filterbank, corpus.options.root, part_file);
    for (const size_t i : jobs[job]) {
      part_file.try_sample([&] {
        options.vocabulary ? extractor.add_speech(utterances[i], *options.vocabulary, options.held_out[i])
                           : extractor.add_noise(utterances[i], options.held_out[i]);
      });
    }
  };
  shards::FieldLayouts fields = {{"input", {.ragged = true, .element = ElementType::uint8}}};
  if (!options.keeps_audio) {
    fields["input"] = {.ragged = true, .shape = {options.features.mel_bins}, .element = ElementType::float32};
  }
  std::map<std::string, shards::FieldMetadata> metadata = {{"input", {.features = options.features}}};
  if (options.vocabulary) {
    fields["target"] = TokenizedText::layout();
    metadata["target"] = {.vocabulary = options.vocabulary};
  }
  corpus.context.run({.fields = fields, .count = std::ssize(jobs), .digest = digest, .work = work}, metadata);
}

}  // namespace dtrain::convert
