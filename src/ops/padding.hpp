#pragma once

#include "dtrain/core/arithmetic.hpp"
#include "ops/cuda_kernels.hpp"

namespace dtrain::ops {

/// Returns the width that a linear layer's output is padded to on a GPU. Tensor cores need a multiple of 8,
/// but a small layer is not padded, because the copies would cost more than they gain.
inline int64_t padded_outputs(int64_t outputs) {
  constexpr int64_t kMultiple = cuda_kernels::kClassMultiple;
  return outputs % 8 == 0 || outputs < 4 * kMultiple ? outputs : round_up(outputs, kMultiple);
}

}  // namespace dtrain::ops
