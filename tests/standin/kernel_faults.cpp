// The test device's kernels: the host build of the CUDA kernels, plus the faults that a test may inject.
#include "kernels/fibers.hpp"
#include "kernels/host_kernels.hpp"
#include "script.hpp"

namespace dtrain::standin {
namespace {

std::string& kernel_fault() {
  static std::string fault = env_variable("STANDIN_FAULT");
  return fault;
}

/// Runs a kernel, after corrupting its arguments with `spoil` if the injected fault names it.
template <class Arguments, class Spoil>
void run_kernel(std::string_view name, void (*kernel)(const Arguments&, void*), Arguments arguments,
                Spoil spoil) {
  const std::string_view fault = kernel_fault();
  if (fault == "failing_kernel") return;
  if (fault == "wrong_kernel" || (fault.starts_with("wrong_") && fault.substr(6) == name)) spoil(arguments);
  kernel(arguments, nullptr);
}

ops::cuda_kernels::Kernels kernels_with_faults() {
  if (kernel_fault() == "missing_barrier") skip_barrier("dropout_norm.cuh");
  ops::cuda_kernels::Kernels table = host_kernels();
#define DTRAIN_SPOIL(name, change)                                          \
  table.name = [](const auto& given, void*) {                               \
    run_kernel(#name, host_kernels().name, given, [](auto& a) { change; }); \
  }
  DTRAIN_SPOIL(cross_entropy, a.smoothing += 0.5F);
  DTRAIN_SPOIL(cross_entropy_backward, a.smoothing += 0.1F);
  DTRAIN_SPOIL(dropout_norm, (a.branch.salt ^= 1, a.epsilon = 1));
  DTRAIN_SPOIL(dropout_norm_backward, a.branch.scale *= 1.1F);
  DTRAIN_SPOIL(batch_norm, a.momentum *= 1.1F);
  DTRAIN_SPOIL(batch_norm_backward, std::swap(a.weight_grad, a.bias_grad));
  DTRAIN_SPOIL(cast_parameters, a.bias = nullptr);
  DTRAIN_SPOIL(bias_gradient, a.outputs /= 2);
  DTRAIN_SPOIL(update, a.beta1 = (a.beta1 * 0.9) + 0.01);
  DTRAIN_SPOIL(add_squares, a.size -= a.size / 100);
  DTRAIN_SPOIL(add_fixed_point, a.scale *= 2);
#undef DTRAIN_SPOIL
  table.take_error = [] {
    return kernel_fault() == "failing_kernel" ? "no kernel image is available for execution on the device"
                                              : host_kernels().take_error();
  };
  return table;
}

}  // namespace

void inject_kernel_fault(const std::string& fault) { kernel_fault() = fault; }

}  // namespace dtrain::standin

const dtrain::ops::cuda_kernels::Kernels* dtrain::ops::cuda_kernels::linked() {
  static const Kernels table = dtrain::standin::kernels_with_faults();
  return &table;
}
