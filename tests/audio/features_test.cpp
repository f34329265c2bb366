#include "dtrain/audio/features.hpp"

#include <algorithm>
#include <cmath>
#include <complex>
#include <numbers>

#include "dtrain/core/random.hpp"
#include "support.hpp"

namespace dtrain::audio {
namespace {

constexpr double kTwoPi = 2 * std::numbers::pi;

/// Returns a tenth of a second of a sine wave.
std::vector<float> sine_wave(double hertz, int64_t sample_rate) {
  std::vector<float> samples(sample_rate / 10);
  for (size_t i = 0; i < samples.size(); ++i) {
    const double seconds = static_cast<double>(i) / static_cast<double>(sample_rate);
    samples[i] = static_cast<float>(std::sin(kTwoPi * hertz * seconds));
  }
  return samples;
}

TEST(Fourier, PowerEqualsThatOfTheDirectTransform) {
  RandomGenerator random(RandomKey(3));
  for (const size_t size : {4, 8, 64, 128}) {
    std::vector<Complex4> signals(size / 2);
    for (size_t i = 0; i < 2 * size; ++i) {
      signals[i / 4].first[i % 4] = random.uniform();
      signals[i / 4].second[i % 4] = random.uniform();
    }
    std::vector<Complex4> scratch(size / 2);
    std::vector<Complex4> power(size / 2);
    RealFft(size).power_spectrum(signals, scratch, power);
    for (size_t signal = 0; signal < 4; ++signal) {
      for (size_t k = 0; k < size / 2; ++k) {
        std::complex<double> total;
        for (size_t n = 0; n < size; ++n) {
          const double sample = n % 2 == 0 ? signals[n / 2].first[signal] : signals[n / 2].second[signal];
          total += sample * std::polar(1.0, -kTwoPi * static_cast<double>(k * n) / static_cast<double>(size));
        }
        ASSERT_NEAR(power[k].first[signal], std::norm(total), 1e-9) << "size " << size << ", bin " << k;
      }
    }
  }
}

TEST(Filterbank, ASineWaveIsLoudestInTheMelBinOfItsFrequency) {
  constexpr int64_t kBins = 40;
  // On Kaldi's mel scale, the bins' peaks are evenly spaced between 20 Hz and half the sample rate.
  const double lowest = std::log1p(20.0 / 700);
  const double spacing = (std::log1p(8000.0 / 700) - lowest) / (kBins + 1);
  for (const int64_t bin : {8, 20, 35}) {
    const double hertz = 700 * std::expm1(lowest + (static_cast<double>(bin + 1) * spacing));
    const std::vector<float> features = Filterbank(16000, kBins).features(sine_wave(hertz, 16000));
    ASSERT_EQ(features.size(), 8 * kBins) << "100 ms hold 8 windows of 25 ms that are 10 ms apart";
    const std::span last = std::span(features).last(kBins);
    EXPECT_EQ(std::ranges::max_element(last) - last.begin(), bin);
  }
}

TEST(Resample, ASineWaveKeepsItsFrequencyAndPhase) {
  const std::vector<float> found = resample(sine_wave(440, 44100), 44100, 16000);
  const std::vector<float> expected = sine_wave(440, 16000);
  ASSERT_EQ(found.size(), expected.size());
  // The filter rings where the wave starts and stops.
  for (size_t i = 200; i < found.size() - 200; ++i) ASSERT_NEAR(found[i], expected[i], 1e-3) << i;
}

}  // namespace
}  // namespace dtrain::audio
