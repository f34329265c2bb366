#pragma once

#include "dtrain/audio/features.hpp"
#include "dtrain/h5/file.hpp"
#include "dtrain/shards/field.hpp"
#include "dtrain/shards/manifest.hpp"

namespace dtrain::shards {

/// Only a shard that keeps audio has this format version, so that earlier releases read all others.
constexpr int64_t kAudioShardVersion = 2;

/// What a shard knows of a field that keeps compressed audio. The shard presents it as the audio's features.
struct AudioField {
  FeatureSettings settings;
  audio::Filterbank filterbank;
  /// The layout of the features.
  FieldLayout layout;
  /// The number of audio samples in each of the shard's samples.
  std::vector<int64_t> samples;

  /// Returns null if the field, which has `count` samples, keeps no audio. Throws InputError if it is
  /// damaged.
  static std::shared_ptr<const AudioField> open(const h5::Reader& reader, const std::string& name,
                                                int64_t count);

  /// A sample's number of frames when it is played at `speed`, which is at least 1.
  [[nodiscard]] int64_t frames(int64_t sample, double speed = 1) const;
};

}  // namespace dtrain::shards
