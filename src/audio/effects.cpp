#include "dtrain/audio/effects.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "dtrain/audio/features.hpp"

namespace dtrain::audio {
namespace {

/// The defaults that the manual of SoX gives for its effect `tempo`, which Lhotse uses.
constexpr double kSegmentSeconds = 0.082;
constexpr double kSearchSeconds = 0.01468;
constexpr double kOverlapSeconds = 0.012;

/// Speeding audio up means resampling it as if its sample rate were higher. Lhotse also rounds that rate.
double rate_at_speed(int64_t sample_rate, double speed) {
  return std::round(static_cast<double>(sample_rate) * speed);
}

/// Returns the offset in `candidates` at which they differ least from `wanted`.
size_t closest_offset(std::span<const float> candidates, std::span<const float> wanted) {
  size_t best = 0;
  float least = std::numeric_limits<float>::infinity();
  for (size_t offset = 0; offset + wanted.size() < candidates.size(); ++offset) {
    float distance = 0;
    for (size_t i = 0; i < wanted.size(); ++i) {
      distance += (candidates[offset + i] - wanted[i]) * (candidates[offset + i] - wanted[i]);
    }
    if (distance >= least) continue;
    least = distance;
    best = offset;
  }
  return best;
}

}  // namespace

std::vector<float> change_speed(std::span<const float> samples, int64_t sample_rate, double speed) {
  return resample(samples, rate_at_speed(sample_rate, speed), static_cast<double>(sample_rate));
}

int64_t samples_at_speed(int64_t samples, int64_t sample_rate, double speed) {
  return std::llround(static_cast<double>(samples) * static_cast<double>(sample_rate) /
                      rate_at_speed(sample_rate, speed));
}

std::vector<float> change_tempo(std::span<const float> samples, double sample_rate, double tempo) {
  if (tempo == 1) return {samples.begin(), samples.end()};
  const auto count = [&](double seconds) { return std::max<size_t>(std::llround(seconds * sample_rate), 1); };
  const size_t search = count(kSearchSeconds);
  const size_t overlap = count(kOverlapSeconds);
  const size_t hop = count(kSegmentSeconds - kOverlapSeconds);
  // Silence before and after the audio keeps every search within bounds.
  std::vector<float> padded(samples.size() + (2 * search) + hop + overlap);
  std::ranges::copy(samples, &padded[search / 2]);

  const size_t length = std::llround(static_cast<double>(samples.size()) / tempo);
  std::vector<float> result(length + hop);
  std::span<const float> fading;
  for (size_t at = 0; at < length; at += hop) {
    const auto near = std::span<const float>(padded).subspan(std::llround(static_cast<double>(at) * tempo));
    const auto segment =
        near.subspan(at == 0 ? search / 2 : closest_offset(near.first(search + overlap), fading));
    std::ranges::copy(segment.first(hop), &result[at]);
    for (size_t i = 0; i < fading.size(); ++i) {
      result[at + i] = std::lerp(fading[i], segment[i], static_cast<float>(i) / static_cast<float>(overlap));
    }
    fading = segment.subspan(hop, overlap);
  }
  result.resize(length);
  return result;
}

DTRAIN_AVX2_CLONE double mean_power(std::span<const float> samples) {
  // Separate sums let the compiler use vectors without changing the order of additions.
  std::array<Double4, 2> sums{};
  size_t i = 0;
  while (i + (4 * sums.size()) <= samples.size()) {
    for (Double4& sum : sums) {
      const Double4 four = {samples[i], samples[i + 1], samples[i + 2], samples[i + 3]};
      sum += four * four;
      i += 4;
    }
  }
  const Double4 lanes = sums[0] + sums[1];
  double total = (lanes[0] + lanes[1]) + (lanes[2] + lanes[3]);
  for (const double sample : samples.subspan(i)) total += sample * sample;
  return samples.empty() ? 0 : total / static_cast<double>(samples.size());
}

double gain_for_snr(double signal_power, double noise_power, double snr) {
  return std::sqrt(signal_power / noise_power) * std::pow(10, -snr / 20);
}

void add_scaled(std::span<float> mix, std::span<const float> added, double gain) {
  const auto factor = static_cast<float>(gain);
  for (size_t i = 0; i < added.size(); ++i) mix[i] += factor * added[i];
}

}  // namespace dtrain::audio
