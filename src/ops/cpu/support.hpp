#pragma once

#include <torch/csrc/autograd/custom_function.h>

#include <algorithm>

#include "dtrain/device/autocast.hpp"
#include "dtrain/ops/gradients.hpp"
#include "operations.hpp"
#include "ops/aten.hpp"
#include "ops/cpu_kernels.hpp"
#include "parallel.hpp"

namespace dtrain::ops::cpu {

using Context = torch::autograd::AutogradContext;
using Gradients = torch::autograd::variable_list;

static_assert(kFusedWidth == kernels::kWidthMultiple);

constexpr auto kChannelsLast = at::MemoryFormat::ChannelsLast;

/// Whether the CPU kernels can work on `x`, given the width of its rows.
inline bool kernels_support(const at::Tensor& x, int64_t width = kernels::kWidthMultiple) {
  return x.is_cpu() && x.scalar_type() == at::kFloat && x.numel() > 0 &&
         width % kernels::kWidthMultiple == 0 && kernels::selected() != nullptr;
}

/// Whether `x` is a weight or a bias of `size` numbers that the kernels can read.
inline bool is_row(const at::Tensor& x, int64_t size) {
  return x.defined() && x.dim() == 1 && x.numel() == size && kernels_support(x);
}

/// Whether the kernels can multiply the rows of `x` by a linear layer's `weight`, and add its `bias`, if any.
inline bool is_linear_layer(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias) {
  return x.dim() > 0 && weight.dim() == 2 && x.size(-1) == weight.size(1) && kernels_support(x) &&
         kernels_support(weight, weight.size(1)) && (!bias.defined() || is_row(bias, weight.size(0)));
}

/// Whether matrix multiplies on `x` run in fp32, as the CPU kernels' do, and not in a dtype of autocast's.
inline bool multiplies_in_fp32(const at::Tensor& x) {
  return device::Autocast::matmul_dtype(x.device()) == at::kFloat;
}

inline const kernels::Kernels& kernel_set() { return *kernels::selected(); }

/// Runs a matrix multiply in parallel, with the rows of its result divided among the threads.
void multiply(const kernels::Matmul& whole);

/// Returns a contiguous transposed copy of a contiguous matrix.
at::Tensor transposed(const at::Tensor& matrix);

/// Whether Winograd's algorithm is the fastest choice for a stride-1 convolution that the kernels support.
bool prefers_winograd(const at::Tensor& x, const at::Tensor& weight);
/// Convolves `x` with a 3×3 `weight` by Winograd's algorithm. Both tensors must be channels-last.
at::Tensor winograd(const at::Tensor& x, const at::Tensor& weight);

inline float* floats(const at::Tensor& x) { return x.defined() ? x.data_ptr<float>() : nullptr; }

/// Adds `gradient` directly to a parameter's `grad`. Returns false if it must go through autograd instead.
inline bool add_in_place(const at::Tensor& parameter, const float* gradient) {
  const at::Tensor memory = gradient_buffer(parameter);
  if (memory.defined()) kernel_set().add(memory.numel(), gradient, floats(memory));
  return memory.defined();
}

}  // namespace dtrain::ops::cpu
