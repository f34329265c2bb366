#include "loader/audio_features.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "dtrain/core/arithmetic.hpp"

namespace dtrain::loader {
namespace {

/// Added to the variance, so that a constant bin, as in digital silence, becomes 0 and not NaN.
constexpr double kEpsilon = 1e-10;

/// The same for a waveform. It is the value that Hugging Face's feature extractors use.
constexpr double kWaveformEpsilon = 1e-7;

/// Draws a range with a random width from 0 to `widest`, at a random place within [0, size).
Range draw_mask(RandomGenerator& random, int64_t size, int64_t widest) {
  const int64_t width = random.below(std::min(widest, size) + 1);
  const int64_t begin = random.below(size - width + 1);
  return {.begin = begin, .end = begin + width};
}

}  // namespace

void normalize_features(std::span<float> features, int64_t bins) {
  const int64_t frames = std::ssize(features) / bins;
  const auto for_each_value = [&](auto action) {
    for (int64_t frame = 0; frame < frames; ++frame) {
      for (int64_t bin = 0; bin < bins; ++bin) action(features[(frame * bins) + bin], bin);
    }
  };
  std::vector<double> means(bins);
  std::vector<double> scales(bins);
  for_each_value([&](float value, int64_t bin) { means[bin] += value; });
  for (double& mean : means) mean /= static_cast<double>(frames);
  for_each_value(
      [&](float value, int64_t bin) { scales[bin] += (value - means[bin]) * (value - means[bin]); });
  for (double& scale : scales) scale = 1 / std::sqrt((scale / static_cast<double>(frames)) + kEpsilon);
  for_each_value(
      [&](float& value, int64_t bin) { value = static_cast<float>((value - means[bin]) * scales[bin]); });
}

void normalize_waveform(std::span<float> samples) {
  const auto count = static_cast<double>(samples.size());
  const double mean = std::accumulate(samples.begin(), samples.end(), 0.0) / count;
  double squares = 0;
  for (const float sample : samples) squares += (sample - mean) * (sample - mean);
  const double scale = 1 / std::sqrt((squares / count) + kWaveformEpsilon);
  for (float& sample : samples) sample = static_cast<float>((sample - mean) * scale);
}

void warp_time(std::vector<float>& features, int64_t bins, int64_t most, RandomKey key) {
  const int64_t last = (std::ssize(features) / bins) - 1;
  if (last < (2 * most) + 2) return;
  RandomGenerator random(key);
  const int64_t from = most + 1 + random.below(last - (2 * most) - 1);
  const int64_t to = from - most + random.below((2 * most) + 1);
  const std::vector<float> original = features;
  // The first and the last frame stay. Each other one lies between two of the original's.
  for (int64_t frame = 1; frame < last; ++frame) {
    const bool is_early = frame < to;
    const int64_t span = is_early ? to : last - to;
    const int64_t place = is_early ? frame * from : (from * span) + ((frame - to) * (last - from));
    const float share = static_cast<float>(place % span) / static_cast<float>(span);
    const std::span<const float> pair = std::span(original).subspan(place / span * bins, 2 * bins);
    for (int64_t bin = 0; bin < bins; ++bin) {
      features[(frame * bins) + bin] = pair[bin] + (share * (pair[bins + bin] - pair[bin]));
    }
  }
}

void spec_augment(std::span<float> features, int64_t bins, const AugmentConfig& config, RandomKey key) {
  const int64_t frames = std::ssize(features) / bins;
  const auto mean = static_cast<float>(std::accumulate(features.begin(), features.end(), 0.0) /
                                       static_cast<double>(features.size()));
  RandomGenerator random(key);
  for (int64_t i = 0; i < config.freq_masks; ++i) {
    const Range band = draw_mask(random, bins, config.freq_width);
    for (int64_t frame = 0; frame < frames; ++frame) {
      std::ranges::fill(features.subspan((frame * bins) + band.begin, band.size()), mean);
    }
  }
  for (int64_t i = 0; i < config.time_masks; ++i) {
    const Range run =
        draw_mask(random, frames, std::llround(config.time_width * static_cast<double>(frames)));
    std::ranges::fill(features.subspan(run.begin * bins, run.size() * bins), mean);
  }
}

}  // namespace dtrain::loader
