// The window and the mel weights are rounded to float32 as in Kaldi, since that rounding shows in quiet bins.
// The FFT is float64: every library rounds its FFT differently, so the exact result is the closest to all.
#include "dtrain/audio/features.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>

#include "dtrain/audio/reader.hpp"
#include "dtrain/core/error.hpp"
#include "dtrain/core/units.hpp"

namespace dtrain::audio {
namespace {

constexpr int64_t kWindowMilliseconds = 25;
constexpr float kLowestHertz = 20;
constexpr float kPreEmphasis = 0.97F;
/// Kaldi expects samples on the scale of 16-bit integers.
constexpr float kFullScale = 32768;

constexpr size_t kFramesAtOnce = 4;
using Starts = std::array<const float*, kFramesAtOnce>;
using Float4 = float __attribute__((vector_size(16)));

float mel(float hertz) { return 1127 * std::log(1 + (hertz / 700)); }

std::vector<float> povey_window(int64_t size) {
  std::vector<float> window(size);
  const double step = 2 * std::numbers::pi / static_cast<double>(size - 1);
  for (int64_t i = 0; i < size; ++i) {
    window[i] = static_cast<float>(std::pow((1 - std::cos(step * static_cast<double>(i))) / 2, 0.85));
  }
  return window;
}

DTRAIN_AVX2_CLONE void prepare_windows(Starts starts, std::span<const float> window,
                                       std::span<Complex4> out) {
  const auto at = [&](size_t i) { return Float4{starts[0][i], starts[1][i], starts[2][i], starts[3][i]}; };
  Float4 total{};
  for (size_t i = 0; i < window.size(); ++i) total += at(i);
  const Float4 mean = total / static_cast<float>(window.size());
  Float4 before = at(0) - mean;
  for (size_t i = 0; i < window.size(); ++i) {
    const Float4 centred = at(i) - mean;
    Double4& place = i % 2 == 0 ? out[i / 2].first : out[i / 2].second;
    place = __builtin_convertvector((centred - (kPreEmphasis * before)) * window[i] * kFullScale, Double4);
    before = centred;
  }
}

/// Returns the log of each energy, after raising it to at least float32's epsilon, as Kaldi does. With
/// x = m · 2^e and m near 1, log m is 2 atanh((m − 1) / (m + 1)), which has a short series.
[[gnu::always_inline]] inline Float4 logs_of(Float4 energies) {
  using Int4 = int32_t __attribute__((vector_size(16)));
  constexpr int kFractionBits = 23;
  constexpr float kFloor = std::numeric_limits<float>::epsilon();
  const auto bits = std::bit_cast<Int4>(energies > kFloor ? energies : Float4{} + kFloor);
  const Int4 exponents = (bits - std::bit_cast<int32_t>(std::numbers::sqrt2_v<float> / 2)) >> kFractionBits;
  const Double4 m =
      __builtin_convertvector(std::bit_cast<Float4>(bits - (exponents << kFractionBits)), Double4);
  const Double4 s = (m - 1) / (m + 1);
  const Double4 z = s * s;
  const Double4 series =
      (2 + (z * (2.0 / 3))) + (z * z * ((2.0 / 5) + (z * (2.0 / 7)) + (z * z * (2.0 / 9))));
  return __builtin_convertvector(
      (s * series) + (__builtin_convertvector(exponents, Double4) * std::numbers::ln2), Float4);
}

/// Applies the mel filters to four frames' power spectra, and writes the logs as four rows of `out`.
DTRAIN_AVX2_CLONE void apply_mel_filters(std::span<const Complex4> power,
                                         std::span<const Filterbank::MelFilter> filters,
                                         std::span<float> out) {
  for (size_t bin = 0; bin < filters.size(); ++bin) {
    const auto& [first, weights] = filters[bin];
    Double4 energy{};
    for (size_t i = 0; i < weights.size(); ++i) energy += weights[i] * power[first + i].first;
    const Float4 logs = logs_of(__builtin_convertvector(energy, Float4));
    for (size_t i = 0; i < kFramesAtOnce; ++i) out[(i * filters.size()) + bin] = logs[i];
  }
}

}  // namespace

Filterbank::Filterbank(int64_t sample_rate, int64_t mel_bins)
    : shift_(sample_rate / kFramesPerSecond),
      window_(povey_window(window_samples(sample_rate))),
      fft_size_(std::bit_ceil(window_.size())),
      fft_(fft_size_) {
  const auto rate = static_cast<float>(sample_rate);
  const float lowest = mel(kLowestHertz);
  const float spacing = (mel(rate / 2) - lowest) / static_cast<float>(mel_bins + 1);
  const auto corner = [&](int64_t index) { return lowest + (static_cast<float>(index) * spacing); };
  for (int64_t bin = 0; bin < mel_bins; ++bin) {
    const float left = corner(bin);
    const float peak = corner(bin + 1);
    const float right = corner(bin + 2);
    MelFilter& filter = filters_.emplace_back();
    for (size_t k = 0; k < fft_size_ / 2; ++k) {
      const float at = mel(rate / static_cast<float>(fft_size_) * static_cast<float>(k));
      if (at <= left) {
        filter.first = k + 1;
      } else if (at < right) {
        filter.weights.push_back(std::min((at - left) / (peak - left), (right - at) / (right - peak)));
      }
    }
    if (filter.weights.empty()) {
      throw InputError("{} mel bins are too many at {} Hz: bin {} would be empty. Lower --mel-bins.",
                       mel_bins, sample_rate, bin);
    }
  }
}

std::vector<float> Filterbank::features(std::span<const float> samples) const {
  const size_t frames =
      samples.size() < window_.size() ? 0 : ((samples.size() - window_.size()) / shift_) + 1;
  const size_t bins = filters_.size();
  std::vector<Complex4> windows(fft_size_ / 2);
  std::vector<Complex4> work(fft_size_ / 2);
  std::vector<Complex4> power(fft_size_ / 2);
  std::vector<float> result((frames + kFramesAtOnce) * bins);
  for (size_t first = 0; first < frames; first += kFramesAtOnce) {
    Starts starts{};
    for (size_t i = 0; i < starts.size(); ++i) {
      starts.at(i) = &samples[std::min(first + i, frames - 1) * shift_];
    }
    prepare_windows(starts, window_, windows);
    fft_.power_spectrum(windows, work, power);
    apply_mel_filters(power, filters_, std::span(result).subspan(first * bins));
  }
  result.resize(frames * bins);
  return result;
}

int64_t window_samples(int64_t sample_rate) { return sample_rate * kWindowMilliseconds / 1000; }

int64_t count_frames(int64_t samples, int64_t sample_rate) {
  const int64_t window = window_samples(sample_rate);
  return samples < window ? 0 : ((samples - window) / (sample_rate / kFramesPerSecond)) + 1;
}

std::vector<float> read_waveform(const fs::path& path, int64_t sample_rate) {
  AudioReader reader(path);
  std::vector<float> samples =
      resample(reader.read(0, std::nullopt, {}), reader.sample_rate(), static_cast<double>(sample_rate));
  if (std::ssize(samples) < window_samples(sample_rate)) {
    throw InputError("{} is shorter than one window of 25 ms. Give a longer recording.", path.string());
  }
  return samples;
}

std::vector<float> read_features(const fs::path& path, int64_t sample_rate, int64_t mel_bins) {
  return Filterbank(sample_rate, mel_bins).features(read_waveform(path, sample_rate));
}

}  // namespace dtrain::audio
