// This file is compiled once for each instruction set, and defines that set's table of kernels.
//
// The kernels may use no inline function or template from another header, not even the standard library's:
// the linker keeps only one copy of each, and might keep one with instructions that this CPU lacks.
#include "batch_norm.hpp"
#include "blocked_attention.hpp"
#include "cross_entropy.hpp"
#include "depthwise.hpp"
#include "elementwise.hpp"
#include "layer_norm.hpp"
#include "multiply.hpp"
#include "packed_multiply.hpp"
#include "pool.hpp"
#include "rotary.hpp"
#include "short_attention.hpp"
#include "transpose.hpp"
#include "winograd.hpp"

namespace dtrain::ops::cpu::kernels {

const Kernels DTRAIN_KERNEL_SET = {.name = kSetName,
                                   .multiply = multiply,
                                   .multiply_packed = multiply_packed,
                                   .transpose = transpose,
                                   .copy_rows = copy_rows,
                                   .sum_rows = sum_rows,
                                   .add = add,
                                   .activate = activate,
                                   .activate_backward = activate_backward,
                                   .gate = gate,
                                   .gate_backward = gate_backward,
                                   .gelu = gelu,
                                   .gelu_backward = gelu_backward,
                                   .swiglu = swiglu,
                                   .swiglu_backward = swiglu_backward,
                                   .rotate = rotate,
                                   .dropout = dropout,
                                   .blocked_attention = {attend_blocked, attend_blocked_backward},
                                   .short_attention = {attend_short, attend_short_backward},
                                   .layer_norm = layer_norm,
                                   .layer_norm_backward = layer_norm_backward,
                                   .column_moments = column_moments,
                                   .normalise = normalise,
                                   .normalise_sums = normalise_sums,
                                   .normalise_backward = normalise_backward,
                                   .pool = pool,
                                   .pool_sums = pool_sums,
                                   .pool_backward = pool_backward,
                                   .cross_entropy = cross_entropy,
                                   .depthwise = depthwise,
                                   .tiles_in = tiles_in,
                                   .tiles_out = tiles_out,
                                   .tiles_out_backward = tiles_out_backward,
                                   .filters_in = filters_in,
                                   .filters_in_backward = filters_in_backward};

}  // namespace dtrain::ops::cpu::kernels
