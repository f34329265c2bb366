#include "utterance_audio.hpp"

#include <fmt/ranges.h>

#include <cmath>

#include "dtrain/audio/effects.hpp"
#include "dtrain/audio/features.hpp"

namespace dtrain::convert {
namespace {

/// How far a segment may run past its recording's end, as in Kaldi.
constexpr double kMaxOvershootSeconds = 0.5;
/// A duration may be off by this much without a warning, since manifests round their times.
constexpr double kToleranceSeconds = 0.05;

/// Covers a recording's file, or each file that its command names, so that a rerun notices a change to one.
RandomKey recording_fingerprint(const Recording& recording, const fs::path& root) {
  if (recording.command.empty()) return file_fingerprint(recording.file);
  RandomKey key;
  for (const char* separators : {" \t'\"<>|;()=:", "'\""}) {
    for (const std::string_view word : split(recording.command, separators)) {
      std::error_code absent;
      if (fs::is_regular_file(root / word, absent)) key = key.with(file_fingerprint(root / word));
    }
  }
  return key;
}

RandomKey segment_digest(const Utterance& one, const fs::path& root) {
  const std::string all = fmt::format(
      "{}\n{}\n{}\n{}\n{} {} {} {} {} {} {} {}", one.name, one.place, one.text, one.recording.command,
      one.start, one.end.value_or(-1), one.stated_seconds.value_or(-1), fmt::join(one.channels, ","),
      one.first_channel_only, one.speed, one.gain, one.lowest_sample_rate.value_or(-1));
  const std::string flags = fmt::format("{} {} {} {} {}", one.times_are_samples, one.cuts_to_stated_seconds,
                                        one.mono_ignores_channels, one.unknown_channel, one.tempo);
  return recording_fingerprint(one.recording, root).with(all).with(flags);
}

std::unique_ptr<audio::AudioReader> open_audio(const Recording& recording, const fs::path& root) {
  if (recording.command.empty()) return std::make_unique<audio::AudioReader>(recording.file);
  return std::make_unique<audio::AudioReader>("the output of " + excerpt(recording.command),
                                              run_shell_command(recording.command, root));
}

double missing_seconds(const Utterance& utterance, double found) {
  return utterance.end ? *utterance.end - utterance.start - found : 0;
}

void check_within(const Utterance& utterance, double found, const audio::AudioReader& reader) {
  // A segment that starts at 0 and runs too long only has a wrong duration, so it is not an error.
  if (utterance.start == 0) return;
  const double missing = missing_seconds(utterance, found);
  if (found == 0 && (!utterance.end || missing > kToleranceSeconds)) {
    throw InputError("the segment starts at {} s, past the end of {}. Correct its times.", utterance.start,
                     reader.name());
  }
  if (missing > kMaxOvershootSeconds) {
    throw InputError("the segment ends at {:.2f} s, but {} ends at {:.2f} s. Correct its times.",
                     utterance.start + found + missing, reader.name(), utterance.start + found);
  }
}

/// Settles what the manifest leaves to the file: its sample rate, and whether it has channels to choose from.
void fit_to_file(Utterance& utterance, const audio::AudioReader& reader, WarningCounts& warnings) {
  if (std::exchange(utterance.times_are_samples, false)) {
    utterance.start /= reader.sample_rate();
    if (utterance.end) *utterance.end /= reader.sample_rate();
  }
  const double seconds = utterance.end.value_or(0) - utterance.start;
  if (utterance.may_be_cut_already && utterance.start > kToleranceSeconds &&
      std::abs(reader.stated_seconds().value_or(INFINITY) - seconds) < kToleranceSeconds / 2) {
    utterance.start = 0;
    utterance.end.reset();
    warnings.add("Took the whole of {} that is just as long as its segment, and so is cut already", "file",
                 utterance.place);
  }
  if (reader.channels() == 1 && utterance.mono_ignores_channels) utterance.channels.clear();
  if (reader.channels() > 1 && !utterance.unknown_channel.empty()) {
    throw InputError(
        "{} has {}, and the column channel is {}. Give a number from 0, A or B; or rename the column.",
        reader.name(), pluralize(reader.channels(), "channel"), excerpt(utterance.unknown_channel));
  }
}

std::vector<int64_t> channels_to_read(const Utterance& utterance) {
  return utterance.first_channel_only ? std::vector<int64_t>{0} : utterance.channels;
}

}  // namespace

std::vector<float> Waveform::played(int64_t sample_rate, double speed) const {
  return audio::resample(samples, std::round(rate * speed), static_cast<double>(sample_rate));
}

RandomKey utterance_digest(const Utterance& utterance, const fs::path& root) {
  RandomKey key = segment_digest(utterance, root);
  if (!utterance.mixed) return key;
  const auto& [mixture, start, end] = *utterance.mixed;
  key = key.with(
      fmt::format("{} {} {} {} {}", start, end, mixture->sample_rate, mixture->seconds, mixture->reference));
  for (const Mixture::Track& track : mixture->tracks) {
    key = key.with(segment_digest(track.source, root))
              .with(fmt::format("{} {} {} {}", track.offset, track.seconds, track.snr.value_or(NAN),
                                track.is_muted));
  }
  return key;
}

void UtteranceDecoder::naming_the_place(const Utterance& utterance, const std::function<void()>& work) {
  try {
    work();
  } catch (const InputError& error) {
    reader_.reset();
    throw InputError("{}: {}", utterance.place, error.what());
  }
}

Waveform UtteranceDecoder::decode(const Utterance& utterance) {
  Waveform waveform;
  naming_the_place(utterance, [&] {
    waveform = utterance.mixed ? decode_mixed(*utterance.mixed) : decode_recorded(utterance);
  });
  return waveform;
}

void UtteranceDecoder::decode_in_pieces(const Utterance& utterance, double seconds,
                                        const std::function<void(const Waveform&, double)>& take) {
  if (utterance.mixed) {
    const Waveform mixture = decode(utterance);
    const int64_t each = std::llround(seconds * mixture.rate);
    for (int64_t first = 0; first < std::ssize(mixture.samples); first += each) {
      const auto begin = mixture.samples.begin() + first;
      take({.samples = {begin, begin + std::min(each, mixture.samples.end() - begin)}, .rate = mixture.rate},
           static_cast<double>(first) / mixture.rate);
    }
    return;
  }
  naming_the_place(utterance, [&] {
    Utterance whole = utterance;
    audio::AudioReader& reader = open(whole);
    const double last = whole.cuts_to_stated_seconds ? whole.stated_seconds.value_or(0) : 0;
    const double end = last > 0 ? last : whole.end.value_or(INFINITY);
    for (int64_t piece = 0;; ++piece) {
      const double offset = static_cast<double>(piece) * seconds;
      read_from_ = std::min(whole.start + offset, end);
      std::vector<float> samples =
          reader.read(read_from_, std::min(read_from_ + seconds, end), channels_to_read(whole));
      const double found = static_cast<double>(samples.size()) / reader.sample_rate();
      if (piece == 0) warn_about_channels(whole);
      if (piece == 0 || found > 0) take(transformed(std::move(samples), whole), offset);
      if (found < seconds) return check_within(whole, offset + found, reader);
    }
  });
}

audio::AudioReader& UtteranceDecoder::open(Utterance& utterance) {
  if (!reader_ || opened_ != utterance.recording) {
    reader_ = open_audio(opened_ = utterance.recording, root_);
    read_from_ = 0;
  }
  fit_to_file(utterance, *reader_, warnings_);
  if (utterance.start < read_from_) reader_ = open_audio(opened_, root_);
  read_from_ = utterance.start;
  return *reader_;
}

Waveform UtteranceDecoder::decode_recorded(Utterance utterance) {
  audio::AudioReader& reader = open(utterance);
  // A duration that is only rounded must not cut the end off, so look a little beyond it.
  const double stated = utterance.cuts_to_stated_seconds ? utterance.stated_seconds.value_or(0) : 0;
  std::vector<float> samples = reader.read(
      utterance.start, stated > 0 ? stated + kToleranceSeconds : utterance.end, channels_to_read(utterance));
  const bool is_cut =
      stated > 0 && std::ssize(samples) == std::llround((stated + kToleranceSeconds) * reader.sample_rate());
  if (is_cut) samples.resize(std::llround(stated * reader.sample_rate()));
  const double seconds = static_cast<double>(samples.size()) / reader.sample_rate();
  check_within(utterance, seconds, reader);
  if (std::llround(seconds * static_cast<double>(sample_rate_)) >= audio::window_samples(sample_rate_)) {
    const auto warn = [&](std::string_view sentence) {
      warnings_.add(sentence, "utterance", utterance.place);
    };
    if (std::abs(utterance.stated_seconds.value_or(seconds) - seconds) > kToleranceSeconds ||
        missing_seconds(utterance, seconds) > kToleranceSeconds) {
      warn("Took the true length of {} for which the manifest has another duration");
    }
    if (is_cut) warn("Cut {} to the duration in the manifest, as NeMo does");
    warn_about_channels(utterance);
  }
  return transformed(std::move(samples), utterance);
}

Waveform UtteranceDecoder::transformed(std::vector<float> samples, const Utterance& utterance) const {
  if (utterance.gain != 1) {
    for (float& sample : samples) sample *= static_cast<float>(utterance.gain);
  }
  // Speeding audio up means playing it at a higher sample rate. Lhotse also rounds that rate.
  Waveform waveform{.samples = std::move(samples),
                    .rate = std::round(reader_->sample_rate() * utterance.speed)};
  if (utterance.tempo != 1) {
    waveform.samples = audio::change_tempo(waveform.samples, waveform.rate, utterance.tempo);
  }
  const double lowest = utterance.lowest_sample_rate.value_or(INFINITY);
  if (lowest >= std::min(waveform.rate, static_cast<double>(sample_rate_))) return waveform;
  return {.samples = audio::resample(waveform.samples, waveform.rate, lowest), .rate = lowest};
}

Waveform UtteranceDecoder::decode_mixed(const MixedSpan& span) {
  const Mixture& mixture = *span.mixture;
  const auto rate = static_cast<double>(mixture.sample_rate);
  const auto count = [&](double seconds) { return static_cast<size_t>(std::llround(seconds * rate)); };
  const auto samples_of = [&](const Mixture::Track& track) {
    std::vector<float> samples = decode_recorded(track.source).played(mixture.sample_rate);
    samples.resize(count(track.seconds));
    return samples;
  };
  if (mixture_ != span.mixture) {
    mixture_.reset();
    mixed_.assign(count(mixture.seconds), 0);
    const std::vector<float> reference = samples_of(mixture.tracks.at(mixture.reference));
    const double reference_power = audio::mean_power(reference);
    for (size_t i = 0; i < mixture.tracks.size(); ++i) {
      const Mixture::Track& track = mixture.tracks[i];
      if (track.is_muted) continue;
      std::vector<float> samples = i == mixture.reference ? reference : samples_of(track);
      const double power = audio::mean_power(samples);
      const double gain = track.snr && reference_power > 0 && power > 0
                              ? audio::gain_for_snr(reference_power, power, *track.snr)
                              : 1;
      const auto rest = std::span(mixed_).subspan(std::min(count(track.offset), mixed_.size()));
      samples.resize(std::min(samples.size(), rest.size()));
      audio::add_scaled(rest, samples, gain);
    }
    mixture_ = span.mixture;
  }
  const auto rest = std::span(mixed_).subspan(std::min(count(span.start), mixed_.size()));
  const auto wanted = rest.first(std::min(count(span.end - span.start), rest.size()));
  return {.samples = {wanted.begin(), wanted.end()}, .rate = rate};
}

void UtteranceDecoder::warn_about_channels(const Utterance& utterance) const {
  const auto warn = [&](std::string_view sentence) { warnings_.add(sentence, "utterance", utterance.place); };
  if (reader_->rescaled()) warn("Scaled {} that holds 16-bit counts in a wider type as 16-bit audio");
  if (reader_->took_loudest_channel()) {
    warn("Took the loudest channel of {} whose channels cancel each other out");
  } else if (reader_->channels() > 1 && utterance.first_channel_only) {
    warn("Took only the first channel of {}, as Kaldi does");
  } else if (reader_->channels() > 1 && utterance.channels.size() != 1) {
    warn("Averaged the channels of {}");
  }
}

}  // namespace dtrain::convert
