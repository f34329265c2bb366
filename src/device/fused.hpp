#pragma once

#include <torch/csrc/autograd/custom_function.h>

#include "dtrain/device/kernels.hpp"
#include "dtrain/device/ops.hpp"
#include "parallel.hpp"

namespace dtrain::ops {

using Context = torch::autograd::AutogradContext;
using Gradients = torch::autograd::variable_list;

static_assert(kFusedWidth == kernels::kWidthMultiple);

constexpr auto kChannelsLast = at::MemoryFormat::ChannelsLast;

/// Whether the CPU kernels can work on `x`, given the width of its rows.
inline bool suits_kernels(const at::Tensor& x, int64_t width = kernels::kWidthMultiple) {
  return x.is_cpu() && x.scalar_type() == at::kFloat && x.numel() > 0 &&
         width % kernels::kWidthMultiple == 0 && kernels::chosen() != nullptr;
}

inline const kernels::Kernels& cpu() { return *kernels::chosen(); }

/// With its rows shared among the threads.
void multiply(const kernels::Product& whole);

/// A copy of a contiguous matrix, with its rows as columns.
at::Tensor transposed(const at::Tensor& matrix);

inline float* floats(const at::Tensor& x) { return x.defined() ? x.data_ptr<float>() : nullptr; }

}  // namespace dtrain::ops
