#pragma once

#include <ATen/core/Tensor.h>
#include <gtest/gtest.h>

#include <functional>
#include <string>
#include <vector>

#include "dtrain/core/random.hpp"
#include "dtrain/device/device.hpp"
#include "dtrain/ops/ops.hpp"

/// The suites `Cpu/*` run on the kernels that DTRAIN_KERNELS names. The suites `Gpu/*` run on a real GPU in
/// the program ops-tests, and on the simulated test device in ops-tests-standin.
namespace dtrain::ops {

using Tensors = std::vector<at::Tensor>;

struct BackEnd {
  enum class Implementation : uint8_t { cpu, aten_on_gpu, cuda };

  const char* name = "";
  Implementation implementation = Implementation::cpu;
  /// The dtype to compute in. A 16-bit dtype turns autocast on.
  at::ScalarType type = at::kFloat;
  int threads = 1;
};

/// A test case: dtrain's and ATen's implementations of an operation, and inputs that all get gradients.
struct Case {
  /// Results that need no gradient, such as running statistics, are compared by value alone.
  using Operation = std::function<Tensors(const Tensors&)>;

  Operation ours;
  Operation aten;
  Tensors inputs;
  /// The indices of the inputs that are given in the back end's dtype. The rest stay fp32.
  std::vector<size_t> low_precision_inputs = {0};
  /// The name of a CUDA kernel that must run, or null if none may run.
  const char* cuda_kernel = nullptr;
  /// Whether the first result, or what it is a view or a cast of, must come from one of dtrain's CPU kernels,
  /// when those are in use.
  bool cpu_kernel = true;
};

/// Makes a case's operation from an implementation with one result, and from `call`, which passes it the
/// inputs.
template <class Op, class Call>
Case::Operation with(Op op, Call call) {
  return [=](const Tensors& t) { return Tensors{call(op, t)}; };
}

/// Returns the first GPU, which the first call opens in fp32.
const device::Device& test_gpu();

/// The fixture for tests that run on every back end.
class Ops : public testing::TestWithParam<BackEnd> {
 protected:
  void SetUp() override;
  /// Requires that the start-up check of the CUDA kernels passes every signature that the test has used.
  void TearDown() override;

  [[nodiscard]] static bool on_gpu() { return GetParam().implementation != BackEnd::Implementation::cpu; }
  [[nodiscard]] static bool on_cuda_kernels() {
    return GetParam().implementation == BackEnd::Implementation::cuda;
  }
  [[nodiscard]] static bool is_16_bit() { return GetParam().type != at::kFloat; }
  [[nodiscard]] static c10::Device device() { return on_gpu() ? test_gpu().torch : c10::Device(c10::kCPU); }
  /// Returns a copy of `x` on the back end's device.
  static at::Tensor placed(const at::Tensor& x) {
    return x.to(device(), x.scalar_type(), false, /*copy=*/true);
  }

  /// Returns how many random rounds a test runs. GPUs get fewer, because the simulated test device is slow.
  static int rounds(int on_cpu, int on_a_gpu) { return on_gpu() ? on_a_gpu : on_cpu; }
  int64_t up_to(int64_t most) { return 1 + random_.below(most); }
  int64_t one_of(std::initializer_list<int64_t> sizes) {
    return std::data(sizes)[up_to(std::ssize(sizes)) - 1];
  }
  /// Returns a random multiple of 16, or in every second round an odd width.
  int64_t width_for(int round, int64_t most_multiple) {
    return (16 * up_to(most_multiple)) - (round % 2 == 1 ? 3 : 0);
  }
  static DropoutMask mask_of(double rate, int64_t seed, c10::Device where = device());

  /// Runs `work`, and returns its results on the CPU. On a CUDA back end, `cuda_kernel` must be launched, and
  /// a second run, with its threads in another order, must give the same bits. Elsewhere no kernel may
  /// launch.
  static Tensors run(const char* cuda_kernel, const std::function<Tensors()>& work);
  /// Calls `run` with the CUDA kernels enabled though unchecked, as they are in the start-up trial.
  static Tensors train(const char* cuda_kernel, const std::function<Tensors()>& work);
  /// Runs a forward pass in the back end's precision.
  static Tensors forward(const std::function<Tensors()>& work);

  static void expect_close(const at::Tensor& got, const at::Tensor& exact);
  /// Requires the outputs and all gradients to match ATen's implementation, run in double on the CPU.
  static void expect_same(const Case& test);

 private:
  RandomGenerator random_{RandomKey(7)};
};

/// The fixture for tests that run only on the fp32 back ends, as their operations have no 16-bit CUDA kernel.
class FloatOps : public Ops {};
/// The fixtures for tests that run only on CPUs: in fp32, and under autocast to bf16.
class CpuOps : public Ops {};
class CpuBf16Ops : public Ops {};

}  // namespace dtrain::ops
