#pragma once

#include "vector.hpp"

namespace dtrain::ops::cpu::kernels {

[[gnu::flatten]] static void layer_norm(Rows rows, float epsilon, const float* x, const float* weight,
                                        const float* bias, float* y, float* moments) {
  const float share = 1 / static_cast<float>(rows.width);
  for (int64_t i = 0; i < rows.count; ++i, x += rows.width, y += rows.width, moments += 2) {
    Vector sum{};
    if (bias != nullptr) for_vectors(rows.width, [&](auto j) { sum += load(x, j); });
    const Vector mean = total(sum) * share;
    Vector squares{};
    for_vectors(rows.width, [&](auto j) {
      const Vector difference = within(j, load(x, j) - mean);
      squares += difference * difference;
    });
    const float scale = 1 / __builtin_sqrtf((total(squares)[0] * share) + epsilon);
    for_vectors(rows.width, [&](auto j) {
      store(y, j,
            ((load(x, j) - mean) * scale * load(weight, j)) + (bias == nullptr ? Vector{} : load(bias, j)));
    });
    moments[0] = mean[0];
    moments[1] = scale;
  }
}

[[gnu::flatten]] static void layer_norm_backward(Rows rows, bool centered, const float* grad, const float* x,
                                                 const float* weight, const float* moments, float* dx,
                                                 float* sums) {
  const float share = 1 / static_cast<float>(rows.width);
  float* bias_sums = sums + rows.width;
  __builtin_memset(sums, 0, 2 * rows.width * sizeof(float));
  for (int64_t i = 0; i < rows.count;
       ++i, grad += rows.width, x += rows.width, dx += rows.width, moments += 2) {
    const float mean = moments[0];
    const float scale = moments[1];
    Vector along_ones{};
    Vector along_x{};
    for_vectors(rows.width, [&](auto j) {
      const Vector normal = within(j, (load(x, j) - mean) * scale);
      const Vector g = load(grad, j);
      along_ones += g * load(weight, j);
      along_x += g * load(weight, j) * normal;
      store(sums, j, load(sums, j) + (g * normal));
      store(bias_sums, j, load(bias_sums, j) + g);
    });
    along_ones = centered ? total(along_ones) * share : Vector{};
    along_x = total(along_x) * share;
    for_vectors(rows.width, [&](auto j) {
      const Vector normal = (load(x, j) - mean) * scale;
      store(dx, j, ((load(grad, j) * load(weight, j)) - along_ones - (normal * along_x)) * scale);
    });
  }
}

}  // namespace dtrain::ops::cpu::kernels
