#include "dtrain/ops/kernel_check.hpp"

#include <ATen/core/grad_mode.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include "cuda/comparison.hpp"
#include "dtrain/core/error.hpp"
#include "ops/cuda_kernels.hpp"

namespace dtrain::ops {
namespace {

using cuda::KernelState;

std::optional<std::string> first_difference(const std::map<cuda::Signature, int64_t>& signatures,
                                            c10::Device device) {
  const at::AutoGradMode with_gradients(true);
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  cuda::Comparison comparison(device);
  for (const auto& [signature, rows] : signatures) {
    std::optional<std::string> difference;
    try {
      cuda::compare_with_aten(signature, rows, comparison);
      difference = comparison.take_difference();
    } catch (const std::exception& error) {
      difference = bare_message_of(error);
    }
    if (difference) return fmt::format("{}: {}", cuda::describe(signature), *difference);
  }
  return std::nullopt;
}

}  // namespace

bool has_cuda_kernels() { return cuda_kernels::linked() != nullptr; }

void record_kernel_signatures(const std::function<void()>& trial) {
  KernelState& state = KernelState::get();
  if (has_cuda_kernels()) state.mode = KernelState::Mode::trial;
  const std::exception_ptr failure = catch_exception(trial);
  state.mode = KernelState::Mode::off;
  if (failure) std::rethrow_exception(failure);
}

std::optional<std::string> check_cuda_kernels(const device::Device& device) {
  if (!has_cuda_kernels() || !device.is_gpu()) return std::nullopt;
  KernelState& state = KernelState::get();
  // Turn the kernels off during the check, so that no part of an ATen reference can run on one.
  state.mode = KernelState::Mode::off;
  // Check the reductions at the size of the largest optimizer step, and over several CUDA blocks at least.
  int64_t largest = 10'000;
  for (const auto& [signature, size] : std::exchange(state.updates, {})) {
    state.recorded[signature] = size;
    largest = std::max(largest, size);
  }
  state.recorded[cuda::Reduction::squares] = state.recorded[cuda::Reduction::fixed_point] = largest;
  std::optional<std::string> difference =
      state.failure ? state.failure : first_difference(state.recorded, device.torch);
  state.mode = KernelState::Mode::checked;
  if (difference) disable_cuda_kernels();
  return difference;
}

void disable_cuda_kernels() {
  KernelState& state = KernelState::get();
  state.mode = KernelState::Mode::off;
  state.recorded.clear();
  state.failure.reset();
}

const std::map<std::string_view, int64_t>& cuda_kernel_launches() { return KernelState::get().launches; }

}  // namespace dtrain::ops
