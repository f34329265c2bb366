#pragma once

#include "dtrain/loader/augment.hpp"

/// Both functions change one utterance's audio features in place. The features are [frames, bins].
namespace dtrain::loader {

/// Gives each bin a mean of 0 and a variance of 1 over the utterance.
void normalize_features(std::span<float> features, int64_t bins);

/// SpecAugment (Park et al. 2019): sets random bands of bins and runs of frames to the utterance's mean.
/// `key` decides all random choices.
void spec_augment(std::span<float> features, int64_t bins, const AugmentConfig& config, RandomKey key);

}  // namespace dtrain::loader
