#pragma once

#include <optional>

#include "dtrain/core/background.hpp"
#include "dtrain/loader/image_loader.hpp"

namespace dtrain::loader {

struct LoadingBenchmark {
  ImageConfig image;
  AugmentConfig augment;
  /// Whether to load samples as for a detector. If so, the dataset must be open with the detection fields.
  bool for_detection = false;
  /// The key decides which samples are loaded, and how they are augmented.
  RandomKey key{0};
  double seconds = 0.5;
};

/// Measures how many samples a second the calling thread can read, decode and augment for a GPU, with no
/// cache. Returns nothing if the dataset has no encoded images.
std::optional<double> measure_loading_rate(
    const Dataset& data, const LoadingBenchmark& benchmark, const ProgressCallback& on_progress = [] {});

}  // namespace dtrain::loader
