#include "dtrain/schedule/noise_scale.hpp"

#include <cmath>

namespace dtrain::schedule {

void NoiseScale::add(int64_t lanes, double count, double lane_squares, double grad_norm) {
  constexpr double kWeightOfNewest = 0.1;
  if (lanes < 2 || !std::isfinite(lane_squares + grad_norm)) return;
  const double square = grad_norm * grad_norm;
  const double new_noise = (lane_squares - (count * square)) / static_cast<double>(lanes - 1);
  noise = std::lerp(noise, new_noise, kWeightOfNewest);
  signal = std::lerp(signal, square - (new_noise / count), kWeightOfNewest);
}

std::optional<double> NoiseScale::value() const {
  return signal > 0 ? std::optional(std::fmax(noise, 0) / signal) : std::nullopt;
}

}  // namespace dtrain::schedule
