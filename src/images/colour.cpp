#include "dtrain/images/colour.hpp"

#include <cmath>
#include <numbers>

namespace dtrain::images {

std::array<std::array<double, kChannels>, kChannels> ColorJitter::matrix() const {
  constexpr std::array kLuma = {0.299, 0.587, 0.114};
  const double cosine = std::cos(2 * std::numbers::pi * hue);
  const double sine = std::sin(2 * std::numbers::pi * hue) * std::numbers::inv_sqrt3;
  const std::array rotation = {cosine, -sine, sine};
  std::array<std::array<double, kChannels>, kChannels> rows{};
  for (int64_t to = 0; to < kChannels; ++to) {
    for (int64_t from = 0; from < kChannels; ++from) {
      const double rotated = ((1 - cosine) / 3) + rotation.at((from - to + kChannels) % kChannels);
      rows.at(to).at(from) = brightness * std::lerp(kLuma.at(from), rotated, saturation);
    }
  }
  return rows;
}

}  // namespace dtrain::images
