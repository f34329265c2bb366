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

/// Whether the CPU kernels can work on `x`, or on the fp32 copy of it that `as_floats` makes.
inline bool kernels_accept(const at::Tensor& x) {
  return x.is_cpu() && (x.scalar_type() == at::kFloat || x.scalar_type() == at::kBFloat16) && x.numel() > 0 &&
         kernels::selected() != nullptr;
}

/// Whether the CPU kernels can work on `x` itself.
inline bool kernels_support(const at::Tensor& x) {
  return x.scalar_type() == at::kFloat && kernels_accept(x);
}

/// Returns `x` in fp32 and with no gaps, which usually needs no copy.
inline at::Tensor as_floats(const at::Tensor& x, at::MemoryFormat format = at::MemoryFormat::Contiguous) {
  return (x.scalar_type() == at::kFloat ? x : x.to(at::kFloat)).contiguous(format);
}

/// Whether `x` is a weight or a bias of `size` numbers that the kernels can read.
inline bool is_row(const at::Tensor& x, int64_t size) {
  return x.defined() && x.dim() == 1 && x.numel() == size && kernels_support(x);
}

/// Whether the kernels can multiply the rows of `x` by a linear layer's `weight`, and add its `bias`, if any.
inline bool is_linear_layer(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias) {
  return x.dim() > 0 && weight.dim() == 2 && x.size(-1) == weight.size(1) && kernels_accept(x) &&
         kernels_support(weight) && (!bias.defined() || is_row(bias, weight.size(0)));
}

/// The dtype in which ATen would multiply `x` by a matrix: autocast's, or else its own.
inline at::ScalarType matmul_dtype(const at::Tensor& x) {
  const at::ScalarType autocast = device::Autocast::matmul_dtype(x.device());
  return autocast == at::kFloat ? x.scalar_type() : autocast;
}

inline const kernels::Kernels& kernel_set() { return *kernels::selected(); }

/// Returns one of `parts` nearly equal parts of a row, which begins at a whole vector.
inline Range in_whole_vectors(int64_t width, int64_t part, int64_t parts) {
  const Range vectors = split_range(ceil_div(width, kFusedWidth), part, parts);
  return {.begin = vectors.begin * kFusedWidth, .end = std::min(vectors.end * kFusedWidth, width)};
}

/// Divides a row among at most `threads` threads, at whole vectors.
inline void for_vector_ranges(int64_t width, int64_t threads, const std::function<void(Range)>& action) {
  const int64_t parts = std::min(threads, ceil_div(width, kFusedWidth));
  in_parallel(parts, parts, [&](Range, int64_t part) { action(in_whole_vectors(width, part, parts)); });
}

/// Runs a matrix multiply in the fastest way. Unless the BLAS takes it, threads do not change its bits.
void multiply(const kernels::Matmul& whole);
/// Runs it in LibTorch's BLAS or oneDNN, with `a` and `b` rounded to `type`.
void multiply_by_libtorch(const kernels::Matmul& p, at::ScalarType type);

/// Returns a contiguous transposed copy of a contiguous matrix.
at::Tensor transposed(const at::Tensor& matrix);
at::Tensor column_sums(kernels::Rows shape, kernels::ConstMatrix matrix);

/// Whether Winograd's algorithm is the fastest choice for a stride-1 convolution that the kernels support.
bool prefers_winograd(const at::Tensor& x, const at::Tensor& weight);
/// Convolves `x` with a 3×3 `weight` by Winograd's algorithm. Both tensors must be channels-last.
at::Tensor winograd(const at::Tensor& x, const at::Tensor& weight);

inline float* floats(const at::Tensor& x) { return x.defined() ? x.data_ptr<float>() : nullptr; }

/// Returns the key of the first sample's mask, with the salt applied. A rate of 0 needs no key.
inline int64_t salted_key(const DropoutMask& mask) {
  return mask.rate > 0 ? *mask.key.const_data_ptr<int64_t>() ^ mask.salt : 0;
}

/// Adds `gradient` directly to a parameter's `grad`. Returns false if it must go through autograd instead.
inline bool add_in_place(const at::Tensor& parameter, const float* gradient) {
  const at::Tensor memory = gradient_buffer(parameter);
  if (memory.defined()) kernel_set().add(memory.numel(), gradient, floats(memory));
  return memory.defined();
}

/// Where backward writes the gradient of a weight that has no gaps, in the weight's own layout.
struct WeightGradient {
  explicit WeightGradient(const at::Tensor& weight)
      : memory(strided_gradient_buffer(weight)), in_place(memory.defined()) {
    if (!in_place) memory = at::empty_like(weight);
  }

  /// What backward returns for the weight.
  [[nodiscard]] at::Tensor for_autograd() const { return in_place ? at::Tensor() : memory; }

  at::Tensor memory;
  /// Whether `memory` is the parameter's `grad`, which must be added to. Otherwise it must be overwritten.
  bool in_place;
};

}  // namespace dtrain::ops::cpu
