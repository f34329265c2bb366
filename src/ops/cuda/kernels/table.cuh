#pragma once

#include "batch_norm.cuh"
#include "cross_entropy.cuh"
#include "dropout_norm.cuh"
#include "fixed_point.cuh"
#include "linear.cuh"
#include "update.cuh"

namespace dtrain::ops::cuda_kernels {

constexpr Kernels kKernels = {cross_entropy,
                              cross_entropy_backward,
                              dropout_norm,
                              dropout_norm_backward,
                              batch_norm,
                              batch_norm_backward,
                              cast_parameters,
                              bias_gradient,
                              update,
                              add_squares,
                              add_fixed_point,
                              layer_norm_scratch,
                              batch_norm_scratch,
                              bias_gradient_scratch,
                              take_error};

}  // namespace dtrain::ops::cuda_kernels
