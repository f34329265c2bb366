#include "dtrain/loader/audio_loader.hpp"

#include <cmath>

#include "dtrain/audio/effects.hpp"
#include "dtrain/core/error.hpp"
#include "dtrain/shards/audio_field.hpp"
#include "loader/audio_features.hpp"

namespace dtrain::loader {
namespace {

/// Noise that turns out to be digital silence is drawn again, up to this many times in all.
constexpr int kNoiseAttempts = 16;

const shards::AudioField& audio_field_of(const Sample& sample, size_t field) {
  if (const shards::AudioField* stored = sample.shard->audio(field)) return *stored;
  throw InputError("{} keeps no audio. Make it with dtrain-shard audio and --store audio.",
                   sample.shard->path().string());
}

}  // namespace

std::vector<float> NoiseSet::draw(int64_t count, int64_t sample_rate, RandomGenerator& random) const {
  std::vector<float> noise(count);
  for (std::span<float> rest = noise; !rest.empty();) {
    const Sample recording = data->at(random.below(data->size()));
    const shards::AudioField& stored = audio_field_of(recording, 0);
    const int64_t own_rate = stored.settings.sample_rate;
    const int64_t length = stored.samples[recording.index];
    const int64_t wanted = std::min(ceil_div(std::ssize(rest) * own_rate, sample_rate), length);
    // A recording that is too short is entered anywhere, so that its joints fall anywhere in the utterance.
    const int64_t starts = wanted < length ? length - wanted + 1 : length;
    const int64_t first = rest.size() == noise.size() ? random.below(starts) : 0;
    std::vector<float> part = recording.shard->read_audio(
        0, recording.index, Range{.begin = first, .end = std::min(first + wanted, length)});
    if (own_rate != sample_rate) {
      part = audio::resample(part, static_cast<double>(own_rate), static_cast<double>(sample_rate));
    }
    part.resize(std::min(part.size(), rest.size()));
    if (const double power = audio::mean_power(part); power > 0) {
      audio::add_scaled(rest, part, 1 / std::sqrt(power));
    }
    rest = rest.subspan(part.size());
  }
  return noise;
}

std::vector<float> AudioLoader::load(const Sample& sample, size_t field, std::optional<RandomKey> key,
                                     bool at_slowest) const {
  const AugmentConfig& augment = options_.augment;
  if (!options_.gives_waveform && !(augment.changes_audio() && (key || at_slowest))) {
    return prepare(sample.read(field), key);
  }
  const shards::AudioField& stored = audio_field_of(sample, field);
  const int64_t sample_rate = stored.settings.sample_rate;
  std::vector<float> samples = sample.shard->read_audio(field, sample.index);
  double speed = 1;
  if (key) speed = augment.speeds[RandomGenerator(key->with("speed")).below(std::ssize(augment.speeds))];
  if (at_slowest) speed = augment.slowest_speed();
  if (speed != 1) samples = audio::change_speed(samples, sample_rate, speed);
  samples.resize(std::max(std::ssize(samples), audio::window_samples(sample_rate)));
  if (key && augment.has_noise()) add_noise(samples, sample_rate, key->with("noise"));
  return finish(options_.gives_waveform ? std::move(samples) : stored.filterbank.features(samples), key);
}

std::vector<float> AudioLoader::prepare(const Value& value, std::optional<RandomKey> key) const {
  std::vector<float> values(value.size());
  convert_elements(value.element, value.bytes, std::span(values));
  return finish(std::move(values), key);
}

void AudioLoader::add_noise(std::span<float> samples, int64_t sample_rate, RandomKey key) const {
  if (!options_.noise) throw Error("the dataset in augment.noise is not open.");
  const AugmentConfig& augment = options_.augment;
  RandomGenerator random(key);
  if (random.uniform() >= augment.noise_share) return;
  const double snr = std::lerp(augment.noise_snr.front(), augment.noise_snr.back(), random.uniform());
  // No amount of noise has a ratio to silence, so a silent utterance stays as it is.
  const double power = audio::mean_power(samples);
  for (int attempt = 0; attempt < kNoiseAttempts && power > 0; ++attempt) {
    const std::vector<float> noise = options_.noise->draw(std::ssize(samples), sample_rate, random);
    if (const double noise_power = audio::mean_power(noise); noise_power > 0) {
      return audio::add_scaled(samples, noise, audio::gain_for_snr(power, noise_power, snr));
    }
  }
}

std::vector<float> AudioLoader::finish(std::vector<float> values, std::optional<RandomKey> key) const {
  const AugmentConfig& augment = options_.augment;
  if (options_.gives_waveform) {
    if (options_.normalizes) normalize_waveform(values);
    return values;
  }
  if (options_.normalizes) normalize_features(values, options_.bins);
  if (key && augment.time_warp > 0) warp_time(values, options_.bins, augment.time_warp, key->with("warp"));
  if (key && augment.has_masks()) spec_augment(values, options_.bins, augment, *key);
  return values;
}

int64_t length_at_speed(const shards::Shard& shard, size_t field, int64_t sample, double speed) {
  const shards::AudioField* stored = shard.audio(field);
  return stored == nullptr ? shard.length(field, sample) : stored->frames(sample, speed);
}

}  // namespace dtrain::loader
