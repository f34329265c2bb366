#pragma once

#include "comparison.hpp"
#include "signature.hpp"

namespace dtrain::ops::cuda {

/// Describes a signature for messages, such as "LayerNorm of width 512 in bf16".
std::string describe(const Signature& signature);

/// Runs a signature on its CUDA kernel and on ATen, with about `rows` rows, and compares their results.
void compare_with_aten(const Signature& signature, int64_t rows, Comparison& comparison);

}  // namespace dtrain::ops::cuda
