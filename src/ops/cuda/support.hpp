#pragma once

#include <ATen/ATen.h>
#include <torch/csrc/autograd/custom_function.h>

#include "dtrain/device/autocast.hpp"
#include "dtrain/device/gpu.hpp"
#include "operations.hpp"
#include "ops/cuda_kernels.hpp"

namespace dtrain::ops::cuda {

using Context = torch::autograd::AutogradContext;
using Tensors = torch::autograd::variable_list;

inline const cuda_kernels::Kernels& launchers() { return *cuda_kernels::linked(); }

/// Whether the kernels are enabled, gradients are on, and `x` is on a GPU in a dtype that the kernels take.
bool trains_on_kernels(const at::Tensor& x);
/// Whether `numbers` is a contiguous fp32 tensor of `size` elements on the device of `like`.
bool are_floats(const at::Tensor& numbers, int64_t size, const at::Tensor& like);

bool is_aligned(const at::Tensor& x);
/// Returns `x` contiguous and aligned, copying it only if necessary. An undefined `x` stays undefined.
at::Tensor dense(const at::Tensor& x, at::MemoryFormat format = at::MemoryFormat::Contiguous);
at::Tensor new_floats(int64_t size, const at::Tensor& like);

cuda_kernels::Values values_of(const at::Tensor& x);
inline float* floats(const at::Tensor& x) { return x.defined() ? x.data_ptr<float>() : nullptr; }
/// Wraps a tensor that may be undefined, since an autograd function needs an optional for an absent input.
inline std::optional<at::Tensor> if_defined(const at::Tensor& x) {
  return x.defined() ? std::optional(x) : std::nullopt;
}

/// Where backward adds a parameter's gradient. `memory` is the parameter's own `grad` if possible. Otherwise
/// it is new zeros, which backward must pass on to autograd as `returned`.
struct ParameterGradient {
  /// Both members stay undefined if the parameter is undefined or needs no gradient.
  explicit ParameterGradient(const at::Tensor& parameter);

  at::Tensor memory;
  at::Tensor returned;
};

void launch_closure(std::string_view name, const device::gpu::KernelMemory& memory,
                    const std::function<void(void*)>& kernel);

template <class Arguments>
void launch(std::string_view name, const device::gpu::KernelMemory& memory,
            void (*launcher)(const Arguments&, void*), const Arguments& arguments) {
  launch_closure(name, memory, [launcher, arguments](void* stream) { launcher(arguments, stream); });
}

template <class T>
struct SavedOptions : torch::CustomClassHolder {
  explicit SavedOptions(T given) : value(std::move(given)) {}

  T value;
};

/// Saves an autograd function's options for its backward pass, which reads them with `saved_options`.
template <class T>
void save_options(Context* context, T value) {
  context->saved_data["options"] =
      c10::IValue::make_capsule(c10::make_intrusive<SavedOptions<T>>(std::move(value)));
}

template <class T>
const T& saved_options(Context* context) {
  return static_cast<const SavedOptions<T>&>(*context->saved_data["options"].toCapsule()).value;
}

}  // namespace dtrain::ops::cuda
