#include "support.hpp"

#include "dtrain/core/error.hpp"
#include "dtrain/ops/gradients.hpp"

namespace dtrain::ops::cuda {

KernelState& KernelState::get() {
  static KernelState state;
  return state;
}

bool KernelState::allows(const Signature& signature, int64_t rows) {
  if (mode != Mode::trial) return has_checked(signature);
  int64_t& most = recorded[signature];
  most = std::max(most, rows);
  return true;
}

bool trains_on_kernels(const at::Tensor& x) {
  if (x.is_cpu() || !at::GradMode::is_enabled() || KernelState::get().mode == KernelState::Mode::off) {
    return false;
  }
  const at::ScalarType type = x.scalar_type();
  return x.dim() > 0 && x.numel() > 0 && (type == at::kFloat || type == at::kBFloat16 || type == at::kHalf);
}

bool are_floats(const at::Tensor& numbers, int64_t size, const at::Tensor& like) {
  return numbers.defined() && numbers.scalar_type() == at::kFloat && numbers.numel() == size &&
         numbers.is_contiguous() && numbers.device() == like.device();
}

bool is_aligned(const at::Tensor& x) {
  return !x.defined() || reinterpret_cast<uintptr_t>(x.const_data_ptr()) % cuda_kernels::kAlignment == 0;
}

at::Tensor dense(const at::Tensor& x, at::MemoryFormat format) {
  return !x.defined() || (x.is_contiguous(format) && is_aligned(x)) ? x : x.clone(format);
}

at::Tensor new_floats(int64_t size, const at::Tensor& like) {
  return at::empty({size}, like.options().dtype(at::kFloat));
}

cuda_kernels::Values values_of(const at::Tensor& x) {
  using cuda_kernels::Type;
  if (!x.defined()) return {};
  if (x.scalar_type() == at::kBFloat16) return {.data = x.data_ptr(), .type = Type::bf16};
  if (x.scalar_type() == at::kHalf) return {.data = x.data_ptr(), .type = Type::f16};
  return {.data = floats(x), .type = Type::f32};
}

ParameterGradient::ParameterGradient(const at::Tensor& parameter) : memory(gradient_buffer(parameter)) {
  if (memory.defined() || !parameter.defined() || !parameter.requires_grad()) return;
  memory = returned = at::zeros(parameter.sizes(), parameter.options());
}

void launch_closure(std::string_view name, const device::gpu::KernelMemory& memory,
                    const std::function<void(void*)>& kernel) {
  struct LaunchError : Error {
    using Error::Error;
  };
  KernelState& state = KernelState::get();
  ++state.launches[name];
  try {
    device::gpu::launch(name, memory, [name, kernel](void* stream) {
      kernel(stream);
      if (const char* error = launchers().take_error()) {
        throw LaunchError("the kernel {} could not be launched: {}", name, error);
      }
    });
  } catch (const LaunchError& error) {
    // A trial's results are discarded, so let it continue. The check then turns the kernels off.
    if (state.mode != KernelState::Mode::trial) throw;
    if (!state.failure) state.failure = error.what();
  }
}

}  // namespace dtrain::ops::cuda
