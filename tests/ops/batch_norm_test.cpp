// BatchNorm, alone and with what is fused into it, on every back end.
#include <ATen/ATen.h>
#include <torch/csrc/autograd/autograd.h>

#include "back_ends.hpp"
#include "ops/aten.hpp"

namespace dtrain::ops {
namespace {

/// Makes a BatchNorm operation that returns its output and its running statistics, which start as
/// `statistics`.
template <class Call>
Case::Operation with_statistics(const at::Tensor& statistics, Call call) {
  return [=](const Tensors& t) {
    const at::Tensor running = statistics.to(t[1].options()).clone();
    return Tensors{
        call(t,
             BatchNormState{
                 .weight = t[1], .bias = t[2], .running_mean = running[0], .running_var = running[1]}),
        running};
  };
}

TEST_P(Ops, BatchNormReluPoolEqualsATen) {
  for (int round = 0; round < rounds(16, 3); ++round) {
    const int64_t channels = width_for(round, 3);
    const bool training = round % 4 > 0 || is_16_bit();
    const at::Tensor statistics = at::rand({2, channels}) + 0.5;
    const auto operation = [&](auto op) {
      return with_statistics(statistics, [=](const Tensors& t, const BatchNormState& state) {
        return op(t[0], state, training);
      });
    };
    // Rounded values make ties within pooling windows, which both implementations must give to the first.
    const int64_t images = round == 1 && !on_gpu() ? 200 : up_to(8);
    const at::Tensor x = (at::randn({images, channels, 1 + up_to(14), 1 + up_to(14)}) * 2).round() + 3;
    // In 16 bits, a weight near 0 would round different inputs to ties, so keep the weights away from 0.
    const at::Tensor weight = at::randn({channels});
    expect_same({.ours = operation(batch_norm_relu_pool),
                 .aten = operation(aten::batch_norm_relu_pool),
                 .inputs = {x, is_16_bit() ? weight + weight.sign() : weight, at::randn({channels})},
                 .cuda_kernel = training ? "dtrain::batch_norm_backward" : nullptr});
  }
}

TEST_P(Ops, BatchNormWithItsActivationEqualsATen) {
  for (int round = 0; round < rounds(24, 8); ++round) {
    const int64_t channels = width_for(round / 2, 4);
    const bool training = round % 5 > 0 || is_16_bit();
    const bool adds = round % 4 == 3;
    const Activation activation = adds ? Activation::relu : static_cast<Activation>(round % 4);
    const at::Tensor statistics = at::rand({2, channels}) + 0.5;
    // With few distinct input values, none is likely to land close to ReLU's kink at 0.
    const int64_t images = round < 4 && !on_gpu() ? 60 : up_to(8);
    const at::Tensor x = (at::randn({images, channels, 1 + up_to(14), up_to(14)}) * 2).round() + 9;
    Tensors inputs = {x, at::randn({channels}), at::randn({channels})};
    if (adds) inputs.push_back(at::randn_like(x).round());
    const auto operation = [&](auto op) {
      return with_statistics(statistics, [=](const Tensors& t, const BatchNormState& state) {
        return op(t[0], state, training, activation, adds ? t[3] : at::Tensor());
      });
    };
    expect_same({.ours = operation(batch_norm),
                 .aten = operation(aten::batch_norm),
                 .inputs = inputs,
                 .low_precision_inputs = {0, 3},
                 .cuda_kernel = training ? "dtrain::batch_norm_backward" : nullptr});
  }
}

TEST_P(Ops, BatchNormOfManyOrFewChannelsWithAResidualEqualsATen) {
  // The shapes have several blocks across, more chunks than one block sums at once, and a single channel.
  int round = 0;
  for (const auto& [rows, channels] : {std::array{150, 264}, {2200, 17}, {70, 1}}) {
    const Activation activation = ++round == 2 ? Activation::none : Activation::silu;
    const at::Tensor statistics = at::rand({2, channels}) + 0.5;
    const auto operation = [&](auto op) {
      return with_statistics(statistics, [=](const Tensors& t, const BatchNormState& state) {
        return op(t[0], state, true, activation, t[3]);
      });
    };
    expect_same({.ours = operation(batch_norm),
                 .aten = operation(aten::batch_norm),
                 .inputs = {at::randn({rows, channels}) + 2, at::randn({channels}), at::randn({channels}),
                            at::randn({rows, channels})},
                 .low_precision_inputs = {0, 3},
                 .cuda_kernel = "dtrain::batch_norm_backward",
                 // On a CPU only the activation of such inputs is fused.
                 .cpu_kernel = activation != Activation::none});
  }
}

TEST_P(FloatOps, BatchNormKeepsASmallVarianceAboutALargeMean) {
  const at::Tensor x = at::randn({2, 16, 200, on_gpu() ? 40 : 200}) + 1000;
  const Tensors variance = train("dtrain::batch_norm", [&] {
    const BatchNormState state{.weight = placed(at::ones({16})),
                               .bias = placed(at::zeros({16})),
                               .running_mean = placed(at::zeros({16})),
                               .running_var = placed(at::zeros({16}))};
    batch_norm(placed(x), state, true);
    return Tensors{state.running_var};
  });
  const at::Tensor exact = x.to(at::kDouble).var({0, 2, 3}) * kBatchNormMomentum;
  EXPECT_TRUE(variance[0].to(at::kDouble).allclose(exact, 1e-3));
}

BatchNormState with_variance_four(c10::Device device) {
  return {.weight = at::ones({16}, device),
          .bias = at::zeros({16}, device),
          .running_mean = at::ones({16}, device),
          .running_var = at::full({16}, 4.0, device)};
}

TEST_P(FloatOps, BatchNormOfOneValuePerChannelUsesTheRunningStatistics) {
  const BatchNormState state = with_variance_four(device());
  const Tensors y = train(nullptr, [&] {
    return Tensors{batch_norm_relu_pool(placed(at::full({1, 16, 1, 1}, 7.0)), state, true)};
  });
  expect_close(y[0], at::full({1, 16, 1, 1}, 3.0));
  EXPECT_TRUE(state.running_mean.eq(1).all().item<bool>());
  EXPECT_TRUE(state.running_var.eq(4).all().item<bool>());
}

TEST_P(FloatOps, SyncBatchNormOfOneValuePerChannelUsesTheRunningStatistics) {
  struct Alone : StatisticsReducer {
    void all_reduce_statistics(const at::Tensor& /*values*/) override {}
  } alone;
  BatchNormState state = with_variance_four(device());
  state.reducer = &alone;
  const Tensors results = train(nullptr, [&] {
    const at::Tensor x = placed(at::full({1, 16, 1, 1}, 7.0)).requires_grad_();
    const at::Tensor y = batch_norm(x, state, true);
    return Tensors{y, torch::autograd::grad({y.sum()}, {x})[0]};
  });
  expect_close(results[0], at::full({1, 16, 1, 1}, 3.0));
  expect_close(results[1], at::full({1, 16, 1, 1}, 0.5));
  EXPECT_TRUE(state.running_mean.eq(1).all().item<bool>());
  EXPECT_TRUE(state.running_var.eq(4).all().item<bool>());
}

}  // namespace
}  // namespace dtrain::ops
