#pragma once

#include <optional>

#include "dtrain/core/ticker.hpp"
#include "dtrain/loader/pictures.hpp"

namespace dtrain {

struct LoadingTrial {
  ImageConfig image;
  AugmentConfig augment;
  /// Whether the samples are scenes for a detector, whose fields the dataset must then have opened.
  bool scenes = false;
  /// It chooses the samples and their augmentation.
  RandomKey key = RandomKey();
  double seconds = 0.5;
};

/// How many samples this thread reads, decodes and augments for a GPU in a second, with no cache. Returns
/// nothing if they have no encoded pictures.
std::optional<double> picture_loading_rate(
    const Dataset& data, const LoadingTrial& trial, const Pulse& pulse = [] {});

}  // namespace dtrain
