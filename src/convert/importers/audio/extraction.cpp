#include "extraction.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "convert/importers/text/tokens.hpp"
#include "dtrain/audio/features.hpp"
#include "dtrain/audio/reader.hpp"
#include "dtrain/core/error.hpp"
#include "dtrain/core/text.hpp"
#include "shell_command.hpp"
#include "speed_suffix.hpp"

namespace dtrain {
namespace {

/// How far a segment may run past its recording's end, as in Kaldi.
constexpr double kMostOvershootSeconds = 0.5;
/// A duration may be off by this much without a warning, since manifests round their times.
constexpr double kSlackSeconds = 0.05;

struct Outcome {
  /// The features of the utterance at each speed in --speeds.
  std::vector<std::vector<float>> features;
  double seconds = 0;
  int64_t channels = 0;
};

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
  const int64_t size = Jobs::size_for(std::ssize(utterances));
  std::vector<Job> jobs;
  for (const auto& [first_use, start, i] : order) {
    const Recording& recording = utterances[i].recording;
    // A command's utterances stay in one job, so that it runs once. A long file may be split across jobs.
    const bool goes_on =
        !jobs.empty() && !recording.command.empty() && recording == utterances[jobs.back().back()].recording;
    if (jobs.empty() || (std::ssize(jobs.back()) >= size && !goes_on)) jobs.emplace_back();
    jobs.back().push_back(i);
  }
  return jobs;
}

RandomKey digest_of(const Utterance& one) {
  const std::string all = fmt::format(
      "{}\n{}\n{}\n{}\n{} {} {} {} {} {} {} {}", one.name, one.place, one.text, one.recording.command,
      one.start, one.end.value_or(-1), one.stated_seconds.value_or(-1), fmt::join(one.channels, ","),
      one.first_channel_only, one.speed, one.gain, one.lowest_rate.value_or(-1));
  return (one.recording.command.empty() ? stamp_of(one.recording.file) : RandomKey()).with(all);
}

std::unique_ptr<Sound> open_sound(const Recording& recording, const fs::path& root) {
  if (recording.command.empty()) return std::make_unique<Sound>(recording.file);
  return std::make_unique<Sound>("the output of " + excerpt(recording.command),
                                 output_of(recording.command, root));
}

double missing_seconds(const Utterance& utterance, double found) {
  return utterance.end ? *utterance.end - utterance.start - found : 0;
}

void check_within(const Utterance& utterance, double found, const Sound& sound) {
  // A segment that starts at 0 and runs too long only has a wrong duration, so it is not an error.
  if (utterance.start == 0) return;
  const double missing = missing_seconds(utterance, found);
  if (found == 0 && (!utterance.end || missing > kSlackSeconds)) {
    throw InputError("the segment starts at {} s, past the end of {}. Correct its times.", utterance.start,
                     sound.name());
  }
  if (missing > kMostOvershootSeconds) {
    throw InputError("the segment ends at {:.2f} s, but {} ends at {:.2f} s. Correct its times.",
                     utterance.start + found + missing, sound.name(), utterance.start + found);
  }
}

Outcome process(const Utterance& utterance, Sound& sound, const Filterbank& filterbank,
                const ExtractionOptions& options) {
  std::vector<float> samples =
      sound.read(utterance.start, utterance.end,
                 utterance.first_channel_only ? std::vector<int64_t>{0} : utterance.channels);
  Outcome outcome{.seconds = static_cast<double>(samples.size()) / sound.rate(),
                  .channels = sound.channels()};
  check_within(utterance, outcome.seconds, sound);
  if (utterance.gain != 1) {
    for (float& sample : samples) sample *= static_cast<float>(utterance.gain);
  }

  // Speeding audio up means resampling it as if its sample rate were higher. Lhotse also rounds that rate.
  double rate = std::round(sound.rate() * utterance.speed);
  const auto wanted_rate = static_cast<double>(options.features.sample_rate);
  if (utterance.lowest_rate && *utterance.lowest_rate < std::min(rate, wanted_rate)) {
    samples = resample(samples, rate, *utterance.lowest_rate);
    rate = *utterance.lowest_rate;
  }
  for (const double speed : options.speeds) {
    const double played_at = std::round(rate * speed);
    outcome.features.push_back(played_at == wanted_rate
                                   ? filterbank.features(samples)
                                   : filterbank.features(resample(samples, played_at, wanted_rate)));
  }
  return outcome;
}

void tally_surprises(const Utterance& utterance, const Outcome& outcome, Tally& tally) {
  const auto add = [&](std::string_view sentence) { tally.add(sentence, "utterance", utterance.place); };
  if (std::abs(utterance.stated_seconds.value_or(outcome.seconds) - outcome.seconds) > kSlackSeconds ||
      missing_seconds(utterance, outcome.seconds) > kSlackSeconds) {
    add("Took the true length of {} for which the manifest has another duration");
  }
  if (outcome.channels > 1 && utterance.first_channel_only) {
    add("Took only the first channel of {}, as Kaldi does");
  } else if (outcome.channels > 1 && utterance.channels.size() != 1) {
    add("Averaged the channels of {}");
  }
}

void add_samples(const Utterance& utterance, const Outcome& outcome, bool held_out,
                 const ExtractionOptions& options, Piece& piece) {
  if (std::ranges::any_of(outcome.features, &std::vector<float>::empty)) {
    return piece.tally().add("Left out {} shorter than one window of 25 ms", "utterance", utterance.place);
  }
  tally_surprises(utterance, outcome, piece.tally());
  for (size_t i = 0; i < options.speeds.size(); ++i) {
    const Tokens target("target", options.vocabulary, utterance.text, piece);
    piece.add({.name = with_speed_mark(utterance.name, options.speeds[i]),
               .values = {bytes_in(outcome.features[i]), bytes_in(target.ids)},
               .wording = target.wording,
               .stratum = std::max(std::ssize(outcome.features[i]) / options.features.mel_bins,
                                   std::ssize(target.ids)),
               .held_out = held_out});
  }
}

}  // namespace

void extract_features(const Corpus& corpus, const ExtractionOptions& options) {
  const Filterbank filterbank(options.features.sample_rate, options.features.mel_bins);
  const std::vector<Utterance>& utterances = corpus.utterances;
  const std::vector<Job> jobs = plan_jobs(utterances);
  const auto digest = [&](int64_t job) {
    RandomKey key;
    for (const size_t i : jobs[job]) {
      key = key.with(digest_of(utterances[i])).with(options.held_out[i] ? 1 : 0);
    }
    return key;
  };
  const auto work = [&](int64_t job, Piece& piece) {
    std::unique_ptr<Sound> sound;
    Recording opened;
    const auto outcome_of = [&](const Utterance& utterance) {
      try {
        if (!sound || opened != utterance.recording) {
          sound = open_sound(opened = utterance.recording, corpus.options.paths.root);
        }
        return process(utterance, *sound, filterbank, options);
      } catch (const InputError& error) {
        sound.reset();
        throw InputError("{}: {}", utterance.place, error.what());
      }
    };
    for (const size_t i : jobs[job]) {
      piece.guard([&] {
        add_samples(utterances[i], outcome_of(utterances[i]), options.held_out[i], options, piece);
      });
    }
  };
  const FieldLayout frames{.ragged = true, .shape = {options.features.mel_bins}, .element = Element::float32};
  corpus.intake.run(
      {.fields = {{"input", frames}, {"target", Tokens::layout()}},
       .count = std::ssize(jobs),
       .digest = digest,
       .work = work},
      {{"input", {.features = options.features}}, {"target", {.vocabulary = options.vocabulary}}});
}

}  // namespace dtrain
