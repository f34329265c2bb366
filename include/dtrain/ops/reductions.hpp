#pragma once

#include <ATen/core/Tensor.h>

/// Reductions over flat fp32 tensors of any size, outside autograd.
namespace dtrain::ops {

/// Adds the sum of the squares of `flat` to the scalar `sum`. On GPUs the order of the additions depends only
/// on the size, so that ranks with different models of GPU get the same bits.
void add_squares(const at::Tensor& flat, const at::Tensor& sum);

/// Adds round(values × 2^bits) to the int64 tensor `total`, and zeroes `values`. Raises the scalar `peak` to
/// the largest magnitude among the values, or to NaN if one of them is NaN.
void add_fixed_point(const at::Tensor& values, int64_t bits, const at::Tensor& total, const at::Tensor& peak);

namespace aten {

void add_squares(const at::Tensor& flat, const at::Tensor& sum);
void add_fixed_point(const at::Tensor& values, int64_t bits, const at::Tensor& total, const at::Tensor& peak);

}  // namespace aten
}  // namespace dtrain::ops
