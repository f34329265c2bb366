#pragma once

#include <array>

#include "dtrain/images/image.hpp"

namespace dtrain::images {

/// A change of hue, saturation and brightness, applied to every pixel as one 3x3 matrix.
struct ColorJitter {
  /// The rotation about the grey axis of RGB space, where 1 is a full circle.
  double hue = 0;
  /// Saturation and brightness are factors from 0 to 2.
  double saturation = 1;
  double brightness = 1;

  /// Returns the matrix that maps an old RGB column vector to the new one.
  [[nodiscard]] std::array<std::array<double, kChannels>, kChannels> matrix() const;
  bool operator==(const ColorJitter&) const = default;
};

}  // namespace dtrain::images
