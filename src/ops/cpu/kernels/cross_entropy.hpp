#pragma once

#include "vector.hpp"

namespace dtrain::ops::cpu::kernels {

static inline void fill(float* row, int64_t begin, int64_t end, float value) {
  for (int64_t j = begin; j < end; ++j) row[j] = value;
}

static float cross_entropy(const LogitsRow& logits, int64_t label, float* row) {
  const int64_t classes = logits.classes;
  const int64_t width = logits.width;
  // Fill the padding with a copy of a real logit, so that it cannot change the row's maximum.
  fill(row, classes, width, row[0]);
  Vector peak = load(row);
  Vector all{};
  for (int64_t j = 0; j < width; j += kFloats) {
    peak = load(row + j) > peak ? load(row + j) : peak;
    all += load(row + j);
  }
  peak = largest(peak);
  const float mean =
      (total(all)[0] - (static_cast<float>(width - classes) * row[0])) / static_cast<float>(classes);
  const float wanted = ((1 - logits.smoothing) * row[label]) + (logits.smoothing * mean);

  fill(row, classes, width, -__builtin_inff());
  Vector sum{};
  for (int64_t j = 0; j < width; j += kFloats) {
    const Vector weight = exp_of_negative(load(row + j) - peak);
    sum += weight;
    store(row + j, weight);
  }
  sum = total(sum);
  const Vector share = 1.0F / sum;
  const float even = logits.smoothing / static_cast<float>(classes);
  for (int64_t j = 0; j < width; j += kFloats) store(row + j, (load(row + j) * share) - even);
  row[label] -= 1 - logits.smoothing;
  fill(row, classes, width, 0);
  return (peak[0] - wanted) + __builtin_logf(sum[0]);
}

}  // namespace dtrain::ops::cpu::kernels
