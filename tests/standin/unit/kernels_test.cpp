// The start-up check of the CUDA kernels must pass correct ones, catch wrong ones, and have no side effects.
#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/autocast_mode.h>

#include "dtrain/ops/kernel_check.hpp"
#include "dtrain/ops/update.hpp"
#include "ops/back_ends.hpp"
#include "standin/kernels/fibers.hpp"
#include "standin/kernels/host_kernels.hpp"
#include "standin/script.hpp"
#include "support.hpp"

namespace dtrain::ops {
namespace {

class KernelCheck : public testing::Test {
 protected:
  void SetUp() override { disable_cuda_kernels(); }
  void TearDown() override {
    standin::inject_kernel_fault("");
    standin::skip_barrier("");
    standin::forbid_stalls(false);
    disable_cuda_kernels();
  }

  [[nodiscard]] at::Tensor parameter(at::IntArrayRef shape) const {
    return at::full(shape, 0.5, gpu).requires_grad_();
  }

  [[nodiscard]] Update new_update() const {
    UpdateState state{.weights = at::ones({64}, gpu),
                      .first_moment = at::zeros({64}, gpu),
                      .second_moment = at::zeros({64}, gpu),
                      .steps = at::zeros({}, gpu)};
    state.groups = {{.ranges = {{.begin = 0, .end = 64}}}};
    return {{.momentum = 0.9, .beta2 = 0.99, .epsilon = 1e-8}, state};
  }

  /// Runs a small model that uses every differentiable CUDA kernel.
  void forward_and_backward(at::ScalarType type) const {
    at::autocast::set_autocast_dtype(gpu.type(), at::kBFloat16);
    at::autocast::set_autocast_enabled(gpu.type(), type != at::kFloat);
    const at::Tensor key = at::ones({}, at::device(gpu).dtype(at::kLong));
    const BatchNormState state{parameter({24}), parameter({24}), at::zeros({24}, gpu), at::ones({24}, gpu)};
    at::Tensor x = linear(at::ones({40, 16}, gpu), parameter({24, 16}), parameter({24}));
    x = batch_norm(x, state, true, Activation::relu, x);
    x = dropout_layer_norm(x, x, {.rate = 0.1, .key = key},
                           {.weight = parameter({24}), .bias = parameter({24})})
            .normalized;
    const at::Tensor loss =
        linear_cross_entropy(x, parameter({70, 24}), parameter({70}), {.ids = key.expand({40})});
    at::autocast::set_autocast_enabled(gpu.type(), false);
    loss.backward();
  }

  [[nodiscard]] std::string verdict(at::ScalarType type = at::kFloat) const {
    disable_cuda_kernels();
    const Update update = new_update();
    record_kernel_signatures([&] { forward_and_backward(type); });
    return check_cuda_kernels(test_gpu()).value_or("");
  }

  static bool launches_kernels(const std::function<void()>& work) {
    // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): the work changes the original.
    const std::map<std::string_view, int64_t> before = cuda_kernel_launches();
    work();
    return cuda_kernel_launches() != before;
  }

  c10::Device gpu = test_gpu().torch;
};

TEST_F(KernelCheck, OnlyCheckedSignaturesRunOnKernelsAndOnlyInTraining) {
  const auto normalizes = [&](int64_t rows, int64_t width) {
    return launches_kernels(
        [&] { layer_norm(at::ones({rows, width}, gpu), parameter({width}), parameter({width})); });
  };
  EXPECT_FALSE(normalizes(4, 32));
  record_kernel_signatures([&] { EXPECT_TRUE(normalizes(4, 32)); });
  EXPECT_FALSE(normalizes(4, 32));
  EXPECT_EQ(check_cuda_kernels(test_gpu()), std::nullopt);
  EXPECT_TRUE(normalizes(9, 32));
  EXPECT_FALSE(normalizes(4, 48));
  {
    const at::NoGradGuard no_grad;
    EXPECT_FALSE(normalizes(4, 32));
  }
  disable_cuda_kernels();
  EXPECT_FALSE(normalizes(4, 32));
}

TEST_F(KernelCheck, AnUpdateTouchesTheWeightsWithItsKernelOnlyAfterTheCheck) {
  Update update = new_update();
  const at::Tensor one = at::ones({}, gpu);
  const auto step = [&] {
    update({.gradient_sum = at::ones({64}, gpu), .count = one, .lr = one, .must_be_finite = one});
  };
  record_kernel_signatures([&] { EXPECT_FALSE(launches_kernels(step)); });
  EXPECT_EQ(check_cuda_kernels(test_gpu()), std::nullopt);
  standin::forbid_stalls(true);
  EXPECT_TRUE(launches_kernels(step));
}

TEST_F(KernelCheck, ItLeavesTorchsGeneratorAloneAndNoKernelWaitsForTheDevice) {
  const at::Tensor before = at::detail::getDefaultCPUGenerator().get_state();
  EXPECT_EQ(verdict(at::kBFloat16), "");
  EXPECT_TRUE(at::detail::getDefaultCPUGenerator().get_state().equal(before));
  standin::forbid_stalls(true);
  EXPECT_TRUE(launches_kernels([&] { forward_and_backward(at::kBFloat16); }));
}

TEST_F(KernelCheck, EachWrongKernelIsCaughtEvenInBf16AndAllAreTurnedOff) {
  for (const auto& [kernel, words] : std::map<std::string, std::string>{
           {"cross_entropy", "cross entropy of 70 classes in bf16: the loss differs"},
           {"cross_entropy_backward",
            "cross entropy of 70 classes in bf16: the gradient of the input differs"},
           {"dropout_norm", "LayerNorm of width 24 in bf16: the output differs"},
           {"dropout_norm_backward", "LayerNorm of width 24 in bf16: the gradient of the input differs"},
           {"batch_norm", "BatchNorm of 24 channels in bf16: a running statistic differs"},
           {"batch_norm_backward", "BatchNorm of 24 channels in bf16: the gradient of the weight differs"},
           {"cast_parameters", "linear from 16 to 24 in bf16: the output differs"},
           {"bias_gradient", "linear from 16 to 24 in bf16: the gradient of the bias differs"},
           {"update", "the update: a weight differs"},
           {"add_squares", "the sum of squares: the sum differs"},
           {"add_fixed_point", "the fixed-point sum: the total differs"}}) {
    standin::inject_kernel_fault("wrong_" + kernel);
    EXPECT_TRUE(has_words(verdict(at::kBFloat16), words));
    EXPECT_FALSE(launches_kernels([&] { forward_and_backward(at::kFloat); }));
  }
}

TEST_F(KernelCheck, AKernelThatCannotBeLaunchedIsAMismatchInTheTrialOrInTheCheck) {
  standin::inject_kernel_fault("failing_kernel");
  EXPECT_TRUE(has_words(verdict(), "could not be launched: no kernel image"));
  EXPECT_TRUE(
      has_words(check_cuda_kernels(test_gpu()).value_or(""), "dtrain::add_squares could not be launched"));
}

TEST_F(KernelCheck, EachOfTheKernelsBarriersIsMissedIfItIsSkipped) {
  EXPECT_EQ(verdict(), "");
  int skipped = 0;
  for (const std::string& barrier : standin::barriers_reached()) {
    if (barrier.find(".cuh:") == std::string::npos) continue;
    standin::skip_barrier(barrier);
    EXPECT_TRUE(has_words(verdict(), "differs")) << barrier;
    ++skipped;
  }
  EXPECT_GE(skipped, 6);
}

TEST_F(KernelCheck, ALabelOutOfRangeGivesNanAndASecondBackwardPassIsRefused) {
  record_kernel_signatures([&] {
    for (const int64_t label : {-1L, 70L, 1L << 32}) {
      const at::Tensor weight = parameter({70, 8});
      const at::Tensor loss = linear_cross_entropy(
          at::ones({2, 8}, gpu), weight, {}, {.ids = at::full({2}, label, at::device(gpu).dtype(at::kLong))});
      loss.backward({}, /*retain_graph=*/true);
      EXPECT_TRUE(loss.isnan().item<bool>());
      EXPECT_TRUE(weight.grad().isnan().all().item<bool>());
      EXPECT_TRUE(refuses<c10::Error>([&] { loss.backward(); }, "modified by an inplace operation"));
    }
  });
}

TEST_F(KernelCheck, EveryFp16AndBf16ValueIsReadAndRoundedAsTorchDoes) {
  using cuda_kernels::Type;
  for (const auto& [type, kernel_type] : {std::pair{at::kHalf, Type::f16}, {at::kBFloat16, Type::bf16}}) {
    const at::Tensor all = at::arange(-32768, 32768, at::kShort).view(type);
    // These scales test exact values, rounding ties, and overflows.
    for (const float scale : {1.0F, 1.5F, 0.3F}) {
      const at::Tensor got = at::empty_like(all);
      standin::host_kernels().dropout_norm(
          {.shape = {.rows = 1, .width = all.numel()},
           .branch = {.x = {.data = all.data_ptr(), .type = kernel_type}, .scale = scale},
           .sum = {.data = got.data_ptr(), .type = kernel_type}},
          nullptr);
      EXPECT_TRUE(got.allclose((all.to(at::kFloat) * scale).to(type), 0, 0, /*equal_nan=*/true));
    }
  }
}

}  // namespace
}  // namespace dtrain::ops
