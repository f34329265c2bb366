#pragma once

#include "dtrain/loader/augment.hpp"
#include "dtrain/shards/dataset.hpp"

namespace dtrain::loader {

/// The dataset in augment.noise, whose field 0 keeps audio. A shard is opened when noise is first drawn from
/// it.
struct NoiseSet {
  /// With data.stage, the copy takes its place before training begins.
  std::unique_ptr<Dataset> data;
  /// Identifies the noise. It does not change when the files are moved.
  std::string fingerprint;

  /// Returns `count` samples of noise, from a random place in a random recording and then from the start of
  /// further ones. Each recording's part has a mean power of 1, unless it is silent.
  [[nodiscard]] std::vector<float> draw(int64_t count, int64_t sample_rate, RandomGenerator& random) const;
};

/// Turns an utterance into what a model gets. In order, it changes the speed, adds noise, computes features,
/// normalises them, warps them in time and masks them. Threads may share one AudioLoader.
class AudioLoader {
 public:
  struct Options {
    AugmentConfig augment;
    /// It must be set to train with augment.noise.
    std::shared_ptr<const NoiseSet> noise;
    bool normalizes = false;
    /// Whether the model gets the audio's samples, and not [frames, bins] of features.
    bool gives_waveform = false;
    int64_t bins = 0;
  };

  explicit AudioLoader(Options options) : options_(std::move(options)) {}

  /// With a key, which decides all random choices, the utterance is augmented. `at_slowest` gives it the
  /// slowest speed, and so its greatest length.
  [[nodiscard]] std::vector<float> load(const Sample& sample, size_t field, std::optional<RandomKey> key,
                                        bool at_slowest = false) const;
  /// Does the steps from normalising on, for a waveform or features that are at hand.
  [[nodiscard]] std::vector<float> prepare(const Value& value, std::optional<RandomKey> key) const;

 private:
  void add_noise(std::span<float> samples, int64_t sample_rate, RandomKey key) const;
  [[nodiscard]] std::vector<float> finish(std::vector<float> values, std::optional<RandomKey> key) const;

  Options options_;
};

/// A sample's length in a field. Stored audio is counted in the frames that it has at `speed`.
int64_t length_at_speed(const shards::Shard& shard, size_t field, int64_t sample, double speed);

}  // namespace dtrain::loader
