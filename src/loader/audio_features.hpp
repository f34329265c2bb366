#pragma once

#include "dtrain/loader/augment.hpp"

/// These functions change one utterance in place. Its features are [frames, bins].
namespace dtrain::loader {

/// Gives each bin a mean of 0 and a variance of 1 over the utterance.
void normalize_features(std::span<float> features, int64_t bins);

/// Gives the samples a mean of 0 and a variance of 1, as wav2vec 2.0 takes them.
void normalize_waveform(std::span<float> samples);

/// SpecAugment's time warping: moves one frame, which is more than `most` frames from either end, by up to
/// `most`, and stretches the two sides to fit. An utterance that has no such frame stays as it is.
void warp_time(std::vector<float>& features, int64_t bins, int64_t most, RandomKey key);

/// SpecAugment (Park et al. 2019): sets random bands of bins and runs of frames to the utterance's mean.
/// `key` decides all random choices.
void spec_augment(std::span<float> features, int64_t bins, const AugmentConfig& config, RandomKey key);

}  // namespace dtrain::loader
