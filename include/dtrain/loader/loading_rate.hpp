#pragma once

#include <optional>

#include "dtrain/core/ticker.hpp"
#include "dtrain/loader/pictures.hpp"

namespace dtrain {

struct LoadingTrial {
  ImageConfig image;
  AugmentConfig augment;
  /// Whether to load samples as for a detector. If so, the dataset must be open with the detection fields.
  bool scenes = false;
  /// The key decides which samples are loaded, and how they are augmented.
  RandomKey key = RandomKey();
  double seconds = 0.5;
};

/// Measures how many samples a second the calling thread can read, decode and augment for a GPU, with no
/// cache. Returns nothing if the dataset has no encoded images.
std::optional<double> picture_loading_rate(
    const Dataset& data, const LoadingTrial& benchmark, const Pulse& pulse = [] {});

}  // namespace dtrain
