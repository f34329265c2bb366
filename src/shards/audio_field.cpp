#include "dtrain/shards/audio_field.hpp"

#include "dtrain/audio/effects.hpp"
#include "dtrain/core/error.hpp"

namespace dtrain::shards {

std::shared_ptr<const AudioField> AudioField::open(const h5::Reader& reader, const std::string& name,
                                                   int64_t count) {
  constexpr int64_t kMaxAudioSamples = int64_t{1} << 28;
  if (!reader.is_array(name + "/samples")) return nullptr;
  const FeatureSettings settings{.sample_rate = reader.read_attribute("sample_rate", name).value_or(0),
                                 .mel_bins = reader.read_attribute("mel_bins", name).value_or(0)};
  std::vector<int64_t> samples = reader.read_integers(name + "/samples");
  const auto is_possible = [&](int64_t length) {
    return length >= audio::window_samples(settings.sample_rate) && length <= kMaxAudioSamples;
  };
  if (!settings.is_in_range() || std::ssize(samples) != count || !std::ranges::all_of(samples, is_possible)) {
    throw InputError(
        "{} is damaged: the audio in '{}' has impossible sizes. Copy it again, or make it again.",
        reader.path().string(), name);
  }
  return std::make_shared<const AudioField>(
      AudioField{.settings = settings,
                 .filterbank = audio::Filterbank(settings.sample_rate, settings.mel_bins),
                 .layout = {.ragged = true, .shape = {settings.mel_bins}, .element = ElementType::float32},
                 .samples = std::move(samples)});
}

int64_t AudioField::frames(int64_t sample, double speed) const {
  const int64_t played = audio::samples_at_speed(samples.at(sample), settings.sample_rate, speed);
  return std::max<int64_t>(audio::count_frames(played, settings.sample_rate), 1);
}

}  // namespace dtrain::shards
