#include "dtrain/loader/audio_loader.hpp"

#include <cmath>
#include <map>
#include <numbers>

#include "dtrain/audio/compression.hpp"
#include "dtrain/shards/shard_writer.hpp"
#include "loader/audio_features.hpp"
#include "support.hpp"

namespace dtrain::loader {
namespace {

using Samples32 = std::vector<float>;

Samples32 hiss(int64_t count, double peak) {
  RandomGenerator random{RandomKey(count)};
  Samples32 samples(count);
  for (float& sample : samples) sample = static_cast<float>(peak * ((2 * random.uniform()) - 1));
  return samples;
}

double energy_of(const Samples32& samples) {
  return std::inner_product(samples.begin(), samples.end(), samples.begin(), 0.0);
}

class AudioLoading : public testing::Test {
 protected:
  std::unique_ptr<Dataset> stored(const std::vector<Samples32>& recordings, int64_t sample_rate = 16000) {
    const fs::path folder = scratch_.path() / std::to_string(++datasets_);
    io::make_folder(folder);
    std::vector<std::vector<std::byte>> files;
    std::vector<int64_t> bytes(3);
    for (const Samples32& one : recordings) {
      bytes[0] += std::ssize(files.emplace_back(audio::compress(one, sample_rate)));
    }
    shards::Manifest manifest{
        .fields = {{"input", {.features = {{.sample_rate = sample_rate, .mel_bins = 8}}}}}};
    shards::ShardWriter writer(folder / "a.h5", {{"input", {.ragged = true, .element = ElementType::uint8}}},
                               std::ssize(files), bytes, manifest.fields);
    for (const auto& file : files) writer.add({file, {}, {}});
    manifest.shards = {writer.commit()};
    manifest.write(folder);
    return Dataset::open(folder, {"input"});
  }

  AudioLoader mixer(const std::vector<Samples32>& noise, AugmentConfig augment, int64_t sample_rate = 16000) {
    augment.noise = "noise";
    return AudioLoader({.augment = augment,
                        .noise = std::make_shared<NoiseSet>(NoiseSet{.data = stored(noise, sample_rate)}),
                        .gives_waveform = true});
  }

  /// What the loader adds to a sample in one epoch.
  static Samples32 added(const AudioLoader& loader, const Sample& sample, int64_t epoch) {
    Samples32 noise = loader.load(sample, 0, RandomKey(epoch));
    std::ranges::transform(noise, loader.load(sample, 0, std::nullopt), noise.begin(), std::minus());
    return noise;
  }

  static double snr_of(const AudioLoader& loader, const Sample& sample, int64_t epoch) {
    return 10 * std::log10(energy_of(loader.load(sample, 0, std::nullopt)) /
                           energy_of(added(loader, sample, epoch)));
  }

 private:
  Scratch scratch_;
  int datasets_ = 0;
};

TEST_F(AudioLoading, NoiseHasTheRatioThatWasAskedForAtAnyLengthLevelAndRate) {
  const auto speech = stored({hiss(400, 0.9), hiss(7001, 0.001), hiss(20000, 0.3)});
  for (const int64_t sample_rate : {8000, 16000, 44100}) {
    for (const double snr : {-5, 17}) {
      const AudioLoader loader = mixer({hiss(1200, 1), hiss(9000, 0.0001), hiss(30000, 0.1), Samples32(5000)},
                                       {.noise_snr = {snr}, .noise_share = 1}, sample_rate);
      for (int64_t epoch = 0; epoch < 12; ++epoch) {
        EXPECT_NEAR(snr_of(loader, speech->at(epoch % 3), epoch), snr, 1e-3);
      }
    }
  }
}

TEST_F(AudioLoading, TheShareAndTheRangeOfRatiosAreDrawnEvenly) {
  const auto speech = stored({hiss(400, 0.5)});
  const AudioLoader loader = mixer({hiss(900, 1)}, {.noise_snr = {10, 20}, .noise_share = 0.25});
  std::map<double, int> counts;
  for (int64_t epoch = 0; epoch < 1600; ++epoch) {
    ++counts[std::floor(snr_of(loader, speech->at(0), epoch) / 5)];
  }
  ASSERT_EQ(counts.size(), 3);
  EXPECT_NEAR(counts[2], 200, 45);
  EXPECT_NEAR(counts[3], 200, 45);
  EXPECT_NEAR(counts[INFINITY], 1200, 60);
}

TEST_F(AudioLoading, ShortNoiseOfAnotherRateCoversTheUtteranceAtItsOwnPitch) {
  Samples32 tone(800);
  for (size_t i = 0; i < tone.size(); ++i) {
    tone[i] = static_cast<float>(std::sin(2 * std::numbers::pi * 500 * static_cast<double>(i) / 8000));
  }
  const auto speech = stored({hiss(16000, 0.5)});
  const Samples32 noise = added(mixer({tone}, {.noise_share = 1}, 8000), speech->at(0), 0);
  int crossings = 0;
  for (size_t i = 1; i < noise.size(); ++i) crossings += noise[i - 1] < 0 && noise[i] >= 0 ? 1 : 0;
  EXPECT_NEAR(crossings, 500, 12);
  EXPECT_NEAR(energy_of({noise.end() - 1600, noise.end()}) / energy_of(noise), 0.1, 0.005);
}

TEST_F(AudioLoading, SilenceOnEitherSideAddsNothing) {
  const auto speech = stored({Samples32(500), hiss(500, 0.5)});
  EXPECT_EQ(energy_of(added(mixer({hiss(900, 1)}, {.noise_share = 1}), speech->at(0), 0)), 0);
  EXPECT_EQ(energy_of(added(mixer({Samples32(900)}, {.noise_share = 1}), speech->at(1), 0)), 0);
}

TEST_F(AudioLoading, EachSpeedIsDrawnAndNoneExceedsTheLengthThatBatchesCount) {
  const auto speech = stored({hiss(4000, 0.5), hiss(400, 0.5)});
  const AudioLoader loader({.augment = {.speeds = {0.8, 1, 1.25}}, .bins = 8});
  std::map<size_t, int> frames;
  for (int64_t epoch = 0; epoch < 150; ++epoch) {
    const Samples32 features = loader.load(speech->at(0), 0, RandomKey(epoch));
    ++frames[features.size() / 8];
    ASSERT_EQ(features, loader.load(speech->at(0), 0, RandomKey(epoch)));
    ASSERT_EQ(loader.load(speech->at(1), 0, RandomKey(epoch)).size(), 8);
  }
  // 5,000, 4,000 and 3,200 samples have this many windows of 400, at steps of 160.
  ASSERT_EQ(frames.size(), 3);
  for (const size_t count : {29, 23, 18}) EXPECT_NEAR(frames[count], 50, 20);
  EXPECT_EQ(length_at_speed(*speech->shard(0), 0, 0, 0.8), 29);
  EXPECT_EQ(loader.load(speech->at(0), 0, std::nullopt, /*at_slowest=*/true).size(), 29 * 8);
  EXPECT_EQ(loader.load(speech->at(0), 0, std::nullopt).size(), 23 * 8);
}

TEST(TimeWarp, KeepsTheEndsAndTheOrderAndMovesNoFrameFurtherThanAsked) {
  constexpr int64_t kMost = 5;
  std::map<int64_t, int> largest_moves;
  for (int64_t trial = 0; trial < 600; ++trial) {
    const int64_t frames = 1 + (trial % 40);
    // Each frame holds its own number, so a warped frame says where it came from.
    Samples32 features;
    for (int64_t frame = 0; frame < frames; ++frame) {
      features.resize(features.size() + 2, static_cast<float>(frame));
    }
    warp_time(features, 2, kMost, RandomKey(trial));
    ASSERT_EQ(std::ssize(features), 2 * frames);
    ASSERT_TRUE(std::ranges::is_sorted(features));
    ASSERT_EQ(features.front(), 0);
    ASSERT_EQ(features.back(), frames - 1);
    float largest = 0;
    for (int64_t frame = 0; frame < frames; ++frame) {
      const float move = static_cast<float>(frame) - features[2 * frame];
      if (std::abs(move) > std::abs(largest)) largest = move;
    }
    ASSERT_TRUE(largest == 0 || frames > (2 * kMost) + 2);
    ++largest_moves[std::lround(largest)];
  }
  EXPECT_EQ(largest_moves.size(), (2 * kMost) + 1);
  EXPECT_EQ(largest_moves.begin()->first, -kMost);
}

}  // namespace
}  // namespace dtrain::loader
