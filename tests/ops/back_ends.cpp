#include "back_ends.hpp"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <ATen/autocast_mode.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/function.h>

#include <set>

#include "dtrain/core/error.hpp"
#include "dtrain/device/gpu.hpp"
#include "dtrain/ops/kernel_check.hpp"
#include "ops/cpu_kernels.hpp"

namespace dtrain::ops {
namespace {

using Implementation = BackEnd::Implementation;

constexpr BackEnd kOneThread{.name = "one_thread"};
constexpr BackEnd kThreeThreads{.name = "three_threads", .threads = 3};
constexpr BackEnd kCpuBf16{.name = "bf16", .type = at::kBFloat16};
constexpr BackEnd kAten{.name = "aten", .implementation = Implementation::aten_on_gpu};
constexpr BackEnd kFp32{.name = "cuda_fp32", .implementation = Implementation::cuda};
constexpr BackEnd kBf16{.name = "cuda_bf16", .implementation = Implementation::cuda, .type = at::kBFloat16};
constexpr BackEnd kFp16{.name = "cuda_fp16", .implementation = Implementation::cuda, .type = at::kHalf};

std::string back_end_name(const testing::TestParamInfo<BackEnd>& info) { return info.param.name; }

double tolerance_of(const BackEnd& back_end) {
  if (back_end.type == at::kBFloat16) return 0x1p-6;
  if (back_end.type == at::kHalf) return 0x1p-9;
  // The GPU's tolerance is ten times wider, because cuDNN may choose an algorithm that loses a digit.
  return back_end.implementation == Implementation::aten_on_gpu ? 2e-4 : 2e-5;
}

bool is_fused(const at::Tensor& y) {
  const std::set<std::string> transparent = {"ToCopyBackward0", "TransposeBackward0", "PermuteBackward0",
                                             "ViewBackward0"};
  const torch::autograd::Node* node = y.grad_fn().get();
  while (transparent.contains(node->name())) node = node->next_edge(0).function.get();
  return node->name().find("dtrain") != std::string::npos;
}

bool have_same_bits(const at::Tensor& a, const at::Tensor& b) {
  return a.flatten().contiguous().view(at::kByte).equal(b.flatten().contiguous().view(at::kByte));
}

Tensors on_host(Tensors tensors) {
  for (at::Tensor& tensor : tensors) tensor = tensor.detach().cpu();
  return tensors;
}

/// Returns the results, followed by the gradient of each input.
Tensors with_gradients(Tensors results, const Tensors& inputs, const Tensors& grad_outputs) {
  Tensors roots;
  Tensors seeds;
  for (size_t i = 0; i < results.size(); ++i) {
    if (!results[i].requires_grad()) continue;
    roots.push_back(results[i]);
    seeds.push_back(grad_outputs.at(i).to(results[i].options()));
  }
  for (const at::Tensor& gradient : torch::autograd::grad(roots, inputs, seeds)) results.push_back(gradient);
  return results;
}

}  // namespace

const device::Device& test_gpu() {
  static const device::Device gpu = device::open_device({.kind = "cuda", .precision = "fp32", .threads = 1});
  return gpu;
}

void Ops::SetUp() {
  at::manual_seed(1);
  disable_cuda_kernels();
  if (on_gpu() && device::gpu::availability().visible == 0) GTEST_SKIP() << "there is no GPU";
  if (on_cuda_kernels() && !has_cuda_kernels()) GTEST_SKIP() << "this build has no CUDA kernels";
  if (on_gpu() && GetParam().type == at::kBFloat16 && !device::gpu::select(device().index()).supports_bf16) {
    GTEST_SKIP() << "this GPU has no bf16";
  }
  at::set_num_threads(GetParam().threads);
}

void Ops::TearDown() {
  if (on_cuda_kernels() && !IsSkipped()) {
    EXPECT_EQ(check_cuda_kernels(test_gpu()).value_or(""), "");
  }
  disable_cuda_kernels();
}

DropoutMask Ops::mask_of(double rate, int64_t seed, c10::Device where) {
  return {
      .rate = rate,
      .key = at::full({}, static_cast<int64_t>(RandomKey(seed).bits()), at::device(where).dtype(at::kLong)),
      .salt = -77};
}

Tensors Ops::run(const char* cuda_kernel, const std::function<Tensors()>& work) {
  std::map<std::string_view, int64_t> before = cuda_kernel_launches();
  const Tensors results = on_host(work());
  std::map<std::string_view, int64_t> after = cuda_kernel_launches();
  if (!on_cuda_kernels() || cuda_kernel == nullptr) {
    EXPECT_EQ(after, before);
    return results;
  }
  EXPECT_GT(after[cuda_kernel], before[cuda_kernel]) << cuda_kernel << " did not run";
  const Tensors again = on_host(work());
  for (size_t i = 0; i < results.size(); ++i) {
    EXPECT_TRUE(have_same_bits(results[i], again[i])) << "result " << i;
  }
  return results;
}

Tensors Ops::train(const char* cuda_kernel, const std::function<Tensors()>& work) {
  if (!on_cuda_kernels()) return run(cuda_kernel, work);
  Tensors results;
  record_kernel_signatures([&] { results = run(cuda_kernel, work); });
  return results;
}

Tensors Ops::forward(const std::function<Tensors()>& work) {
  if (!is_16_bit()) return work();
  Tensors results;
  at::autocast::set_autocast_dtype(device().type(), GetParam().type);
  at::autocast::set_autocast_enabled(device().type(), true);
  const std::exception_ptr failure = catch_exception([&] { results = work(); });
  at::autocast::set_autocast_enabled(device().type(), false);
  at::autocast::clear_cache();
  if (failure) std::rethrow_exception(failure);
  return results;
}

void Ops::expect_close(const at::Tensor& got, const at::Tensor& exact) {
  ASSERT_EQ(got.sizes(), exact.sizes());
  EXPECT_LE((got.to(at::kDouble) - exact).abs().max().item<double>(),
            tolerance_of(GetParam()) * (1 + exact.abs().max().item<double>()));
}

void Ops::expect_same(const Case& test) {
  const at::ScalarType type = GetParam().type;
  Tensors doubles;
  Tensors ours;
  for (size_t i = 0; i < test.inputs.size(); ++i) {
    const at::Tensor rounded = test.inputs[i].to(type);
    doubles.push_back(rounded.to(at::kDouble).requires_grad_());
    ours.push_back(
        placed(std::ranges::count(test.low_precision_inputs, i) > 0 ? rounded : rounded.to(at::kFloat))
            .requires_grad_());
  }
  const Tensors values = test.aten(doubles);
  Tensors grad_outputs;
  for (const at::Tensor& value : values) grad_outputs.push_back(at::randn(value.sizes()).to(type));
  const Tensors exact = with_gradients(values, doubles, grad_outputs);
  const Tensors got = train(test.cuda_kernel, [&] {
    const Tensors results = forward([&] { return test.ours(ours); });
    if (!on_gpu()) {
      EXPECT_EQ(is_fused(results[0]), test.cpu_kernel && cpu::kernels::selected() != nullptr);
    }
    return with_gradients(results, ours, grad_outputs);
  });
  ASSERT_EQ(got.size(), exact.size());
  for (size_t i = 0; i < got.size(); ++i) {
    SCOPED_TRACE(testing::Message() << "result " << i << " for an input of " << test.inputs[0].sizes());
    expect_close(got[i], exact[i].detach());
  }
}

INSTANTIATE_TEST_SUITE_P(Cpu, Ops, testing::Values(kOneThread, kThreeThreads), back_end_name);
INSTANTIATE_TEST_SUITE_P(Cpu, FloatOps, testing::Values(kOneThread, kThreeThreads), back_end_name);
INSTANTIATE_TEST_SUITE_P(Cpu, CpuOps, testing::Values(kOneThread, kThreeThreads), back_end_name);
INSTANTIATE_TEST_SUITE_P(Cpu, CpuBf16Ops, testing::Values(kCpuBf16), back_end_name);
INSTANTIATE_TEST_SUITE_P(Gpu, Ops, testing::Values(kAten, kFp32, kBf16, kFp16), back_end_name);
INSTANTIATE_TEST_SUITE_P(Gpu, FloatOps, testing::Values(kAten, kFp32), back_end_name);

}  // namespace dtrain::ops
