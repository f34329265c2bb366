#include "dtrain/audio/effects.hpp"

#include <cmath>
#include <numbers>

#include "dtrain/audio/compression.hpp"
#include "dtrain/audio/features.hpp"
#include "dtrain/core/random.hpp"
#include "support.hpp"

namespace dtrain::audio {
namespace {

std::vector<float> second_of_tone(double hertz) {
  std::vector<float> samples(16000);
  for (size_t i = 0; i < samples.size(); ++i) {
    samples[i] = static_cast<float>(std::sin(2 * std::numbers::pi * hertz * static_cast<double>(i) / 16000));
  }
  return samples;
}

/// Counts the upward zero crossings in half a second.
double pitch_of(std::span<const float> samples) {
  double crossings = 0;
  for (size_t i = 1000; i < 9000; ++i) crossings += samples[i] < 0 && samples[i + 1] >= 0 ? 1 : 0;
  return 2 * crossings;
}

std::vector<float> uniform_samples(RandomGenerator& random, int64_t count, double peak) {
  std::vector<float> samples(count);
  for (float& sample : samples) sample = static_cast<float>(peak * ((2 * random.uniform()) - 1));
  return samples;
}

TEST(Effects, SpeedChangesLengthAndPitch) {
  const std::vector<float> faster = change_speed(second_of_tone(400), 16000, 1.25);
  EXPECT_EQ(faster.size(), 12800);
  EXPECT_NEAR(pitch_of(faster), 500, 2);
}

TEST(Effects, TempoChangesLengthAndKeepsPitchAndLevel) {
  for (const auto& [tempo, length] : {std::pair(1.25, 12800), std::pair(0.8, 20000)}) {
    const std::vector<float> changed = change_tempo(second_of_tone(437), 16000, tempo);
    EXPECT_EQ(changed.size(), length);
    EXPECT_NEAR(pitch_of(changed), 437, 2);
    // Segments that were joined out of phase would cancel each other.
    EXPECT_NEAR(mean_power(std::span(changed).first(12000)), 0.5, 0.002);
  }
}

TEST(Effects, LengthsAreKnownInAdvance) {
  RandomGenerator random(RandomKey(1));
  for (int trial = 0; trial < 60; ++trial) {
    const int64_t rate = std::array{8000, 16000, 22050}.at(trial % 3);
    const std::vector<float> samples = uniform_samples(random, random.below(3000), 1);
    const double factor = 0.5 + (1.5 * random.uniform());
    const std::vector<float> changed = change_speed(samples, rate, factor);
    EXPECT_EQ(std::ssize(changed), samples_at_speed(std::ssize(samples), rate, factor));
    EXPECT_EQ(std::ssize(Filterbank(rate, 4).features(changed)), 4 * count_frames(std::ssize(changed), rate));
    EXPECT_NEAR(static_cast<double>(change_tempo(samples, static_cast<double>(rate), factor).size()),
                static_cast<double>(samples.size()) / factor, 0.5);
  }
}

TEST(Compression, AnyRangeOf16BitAudioComesBackExactly) {
  RandomGenerator random(RandomKey(2));
  for (int trial = 0; trial < 40; ++trial) {
    std::vector<float> samples(1 + random.below(20000));
    for (float& sample : samples) sample = static_cast<float>(random.below(65536) - 32768) / 32768;
    const std::vector<std::byte> bytes = compress(samples, 1000 + random.below(190000));
    EXPECT_EQ(compressed_samples(bytes), std::ssize(samples));
    const int64_t begin = trial % 4 == 0 ? 0 : random.below(std::ssize(samples));
    const int64_t end = begin + random.below(std::ssize(samples) - begin + 1);
    EXPECT_EQ(decompress(bytes, {begin, end}), std::vector(samples.begin() + begin, samples.begin() + end));
  }
}

TEST(Compression, OtherAudioKeeps24BitsAndIsNeverClipped) {
  RandomGenerator random(RandomKey(3));
  for (const double peak : {0.5, 1.0, 13.0}) {
    const std::vector<float> samples = uniform_samples(random, 5000, peak);
    const std::vector<float> decoded = decompress(compress(samples, 16000), {0, 5000});
    for (size_t i = 0; i < samples.size(); ++i) ASSERT_NEAR(decoded[i], samples[i], peak * 0x1p-23);
  }
}

TEST(Compression, DamagedBytesAreRefused) {
  std::vector<std::byte> bytes = compress(second_of_tone(400), 16000);
  EXPECT_TRUE(refuses([&] { decompress(bytes, {0, 16001}); }, "cut short"));
  EXPECT_TRUE(refuses([&] { decompress(std::span(bytes).subspan(9), {0, 1}); }, "not one channel of FLAC"));
  EXPECT_TRUE(refuses([&] { decompress(std::span(bytes).first(500), {0, 16000}); }, "cannot be decoded"));
  bytes[bytes.size() / 2] ^= std::byte{1};
  EXPECT_TRUE(refuses([&] { decompress(bytes, {0, 16000}); }, "cannot be decoded"));
}

}  // namespace
}  // namespace dtrain::audio
