// The table of test cases for the differentiable operations. Each case runs on every back end.
#include "dtrain/ops/ops.hpp"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <torch/csrc/autograd/autograd.h>

#include "back_ends.hpp"
#include "dtrain/ops/gradients.hpp"
#include "ops/aten.hpp"
#include "ops/cpu_kernels.hpp"
#include "support.hpp"

namespace dtrain::ops {
namespace {

at::Tensor on_same_device(const Tensors& inputs, const at::Tensor& x) {
  return x.defined() ? x.to(inputs[0].device()) : x;
}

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

bool has_nan(const at::Tensor& y) { return y.isnan().any().item<bool>(); }

TEST_P(Ops, LinearEqualsATen) {
  for (int round = 0; round < rounds(30, 6); ++round) {
    const int64_t inputs = width_for(round / 2, 20);
    const int64_t outputs = width_for(round, round % 3 == 0 ? 50 : 10);
    const Activation activation = round % 2 == 0 ? Activation::relu : Activation::none;
    const auto call = [&](auto op, const Tensors& t) { return op(t[0], t[1], t[2], activation); };
    // Whole-number inputs and a bias that ends in .5 keep every output away from ReLU's kink at 0.
    expect_same({.ours = with(linear, call),
                 .aten = with(aten::linear, call),
                 .inputs = {at::randn({up_to(30), up_to(15), inputs}).round(),
                            at::randn({outputs, inputs}).round(), at::randn({outputs}).round() + 0.5},
                 .low_precision_inputs = round < 3 ? std::vector<size_t>{0} : std::vector<size_t>{},
                 .cuda_kernel = "dtrain::bias_gradient"});
  }
}

TEST_P(Ops, ALinearLayerWithPaddedOutputsManyRowsOrNoBiasEqualsATen) {
  for (const auto& [rows, outputs, biased] :
       {std::array{9, 1025, 1}, {2100, 24, 1}, {2100, 259, 1}, {300, 9, 1}, {40, 259, 0}}) {
    const auto call = [](auto op, const Tensors& t) {
      return op(t[0], t[1], t.size() > 2 ? t[2] : at::Tensor(), Activation::relu);
    };
    Tensors inputs = {at::randn({rows, 20}).round(), at::randn({outputs, 20}).round()};
    if (biased != 0) inputs.push_back(at::randn({outputs}).round() + 0.5);
    expect_same({.ours = with(linear, call),
                 .aten = with(aten::linear, call),
                 .inputs = inputs,
                 .cuda_kernel = "dtrain::bias_gradient"});
  }
}

TEST_P(Ops, LinearCrossEntropyEqualsATen) {
  for (int round = 0; round < rounds(20, 6); ++round) {
    // Thousands of classes need several warps for a row, and several passes of the block over it.
    const bool wide = on_gpu() && round == 1;
    const int64_t inputs = wide ? 8 : width_for(round, 10);
    const int64_t few_classes = round == 0 ? 1040 : up_to(300);
    const int64_t classes = wide ? 8203 : few_classes;
    const at::Tensor x = at::randn({up_to(wide ? 2 : 20), up_to(20), inputs});
    const int64_t ignored = round % 2 == 0 ? 0 : -100;
    const at::Tensor ids = at::randint(classes, {x.size(0), x.size(1)}, at::kLong);
    const auto call = [&](auto op, const Tensors& t) {
      return op(t[0], t[1], t[2],
                {.ids = on_same_device(t, ids.masked_fill(ids % 4 == 1, ignored)),
                 .ignored = ignored,
                 .smoothing = 0.1 * (round % 3)});
    };
    // Large logits lose too much precision in 16 bits, so only fp32 tests them.
    const double scale = round % 5 == 0 && !is_16_bit() ? 1 : 0.1;
    expect_same({.ours = with(linear_cross_entropy, call),
                 .aten = with(aten::linear_cross_entropy, call),
                 .inputs = {x, at::randn({classes, inputs}) * scale, at::randn({classes})},
                 .cuda_kernel = "dtrain::cross_entropy_backward"});
  }
}

TEST_P(FloatOps, DepthwiseEqualsATen) {
  for (int round = 0; round < rounds(20, 2); ++round) {
    const int64_t channels = width_for(round, 4);
    const auto call = [](auto op, const Tensors& t) { return op(t[0], t[1], t[2]); };
    expect_same({.ours = with(depthwise_conv1d, call),
                 .aten = with(aten::depthwise_conv1d, call),
                 .inputs = {at::randn({up_to(6), up_to(50), channels}),
                            at::randn({channels, 1, (2 * up_to(16)) - 1}), at::randn({channels})}});
  }
}

TEST_P(Ops, LayerNormEqualsATen) {
  for (int round = 0; round < rounds(10, 3); ++round) {
    const int64_t width = width_for(round, 20);
    const int64_t most = on_gpu() ? 12 : 40;
    const auto call = [&](auto op, const Tensors& t) {
      return op(t[0], t[1], t[2], round % 2 == 0 ? kNormEpsilon : 0.5);
    };
    expect_same({.ours = with(layer_norm, call),
                 .aten = with(aten::layer_norm, call),
                 .inputs = {at::randn({up_to(most), up_to(most), width}) + 20, at::randn({width}),
                            at::randn({width})},
                 .cuda_kernel = "dtrain::layer_norm_backward"});
  }
}

TEST_P(Ops, DropoutWithLayerNormEqualsATen) {
  // At these widths, rows share a warp, fill one, or span several. The last case has more rows than blocks.
  int round = 0;
  for (const auto& [length, width] :
       {std::array{23, 8}, {11, 64}, {7, 264}, {3, 1040}, {2, 4096}, {5, 37}, {87, 515}}) {
    ++round;
    const bool adds = round != 3;
    const double rate = round == 4 ? 0 : 0.3;
    const auto operation = [&](auto op) {
      return [&, op](const Tensors& t) {
        const LayerNormOutput y = op(t[0], adds ? t[3] : at::Tensor(), mask_of(rate, round, t[0].device()),
                                     {.weight = t[1], .bias = t[2], .feeds_matmul = round % 2 == 0});
        if (t[0].device() == device() && on_cuda_kernels()) {
          EXPECT_EQ(y.normalized.scalar_type(), round % 2 == 0 ? GetParam().type : at::kFloat);
        }
        // Round 1 imitates a post-norm layer, where nothing reads the sum.
        return round == 1 ? Tensors{y.normalized} : Tensors{y.normalized, y.sum};
      };
    };
    Tensors inputs = {at::randn({3, length, width}), at::randn({width}), at::randn({width})};
    if (adds) inputs.push_back(at::randn_like(inputs[0]) + 3);
    expect_same({.ours = operation(dropout_layer_norm),
                 .aten = operation(aten::dropout_layer_norm),
                 .inputs = inputs,
                 .cuda_kernel = "dtrain::layer_norm_backward"});
  }
}

TEST_P(Ops, ALayerNormThatNothingReadsLeavesTheGradientsOfTheSum) {
  const auto call = [](auto op, const Tensors& t) {
    const at::Tensor ones = at::ones({32}, t[1].options());
    return op(t[0], t[1], mask_of(0.3, 1, t[0].device()), {.weight = ones, .bias = ones}).sum;
  };
  expect_same({.ours = with(dropout_layer_norm, call),
               .aten = with(aten::dropout_layer_norm, call),
               .inputs = {at::randn({3, 5, 32}), at::randn({3, 5, 32})},
               .cuda_kernel = "dtrain::dropout_backward"});
}

TEST_P(Ops, InputsThatAreNotAlignedOrHaveGapsAreCopied) {
  const auto call = [](auto op, const Tensors& t) {
    const at::Tensor x = t[0].slice(0, 1).view({6, 32});
    return op(x, t[3].narrow(1, 2, 32), mask_of(0.3, 1, x.device()),
              {.weight = t[1].slice(0, 1), .bias = t[2].slice(0, 3)})
        .normalized;
  };
  expect_same({.ours = with(dropout_layer_norm, call),
               .aten = with(aten::dropout_layer_norm, call),
               .inputs = {at::randn({193}), at::randn({33}), at::randn({35}), at::randn({6, 40})},
               .cuda_kernel = "dtrain::layer_norm"});
}

TEST_P(FloatOps, AttentionEqualsATen) {
  for (int round = 0; round < rounds(40, 3); ++round) {
    const int64_t batch = up_to(9);
    const int64_t keys = round == 0 ? 128 : up_to(40);
    const int64_t heads = up_to(3);
    const int64_t width = heads * width_for(on_gpu() ? 0 : round / 3, 4);
    const at::Tensor lengths = round % 3 > 0 ? at::randint(1, keys + 1, {batch}, at::kLong) : at::Tensor();
    // A GPU draws its own dropout.
    const double rate = round % 4 < 2 || on_gpu() ? 0 : 0.3;
    const auto within = [&](auto op, const Tensors& t) {
      return op(t[0], heads, {.lengths = on_same_device(t, lengths), .causal = round % 2 == 0},
                mask_of(rate, round, t[0].device()));
    };
    expect_same({.ours = with(self_attention, within),
                 .aten = with(aten::self_attention, within),
                 .inputs = {at::randn({batch, keys, 3 * width}) * (round % 5 == 0 ? 4 : 1)}});
    const auto over = [&](auto op, const Tensors& t) {
      return op(t[0], t[1].narrow(1, 0, keys), heads, {.lengths = on_same_device(t, lengths)},
                mask_of(rate, round, t[0].device()));
    };
    expect_same({.ours = with(attention, over),
                 .aten = with(aten::attention, over),
                 .inputs = {at::randn({batch, up_to(20), width}),
                            at::randn({batch, keys + (round % 2), 2 * width})}});
  }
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

Case convolution_case(int64_t stride, Tensors inputs) {
  const auto call = [=](auto op, const Tensors& t) { return op(t[0], t[1], stride); };
  return {
      .ours = with(convolution, call), .aten = with(aten::convolution, call), .inputs = std::move(inputs)};
}

TEST_P(FloatOps, ConvolutionOverPatchesEqualsATen) {
  for (int round = 0; round < rounds(24, 2); ++round) {
    const int64_t inputs = round % 3 == 0 ? up_to(5) : 16 * up_to(3);
    const int64_t side = std::array{1, 3, 1, 7}.at(round % 4);
    const int64_t stride = up_to(2);
    const int64_t most = round == 2 ? 60 : 14;
    expect_same(convolution_case(
        stride, {at::randn({2 + up_to(5), inputs, up_to(most), up_to(most)}),
                 at::randn({side == 1 ? width_for(round / 4, 5) : 32, inputs, side, side})}));
  }
}

TEST_P(FloatOps, ALargeConvolutionEqualsATen) {
  for (const auto& [inputs, side, stride] :
       {std::array{32, 1, 1}, {32, 1, 2}, {3, 1, 2}, {16, 3, 2}, {3, 7, 2}}) {
    expect_same(
        convolution_case(stride, {at::randn({on_gpu() ? 1 : 16, inputs, 23 + up_to(4), 23 + up_to(4)}),
                                  at::randn({48, inputs, side, side})}));
  }
}

TEST_P(FloatOps, WinogradsConvolutionEqualsATen) {
  for (int round = 0; round < rounds(12, 1); ++round) {
    const int64_t most = round < 4 && !on_gpu() ? 12 : 3;
    const int64_t inputs = 16 * up_to(most);
    expect_same(convolution_case(1, {at::randn({5 + up_to(3), inputs, 5 + up_to(20), 5 + up_to(20)}),
                                     at::randn({16 * up_to(most), inputs, 3, 3})}));
  }
}

TEST_P(FloatOps, GateEqualsATen) {
  for (int round = 0; round < rounds(10, 2); ++round) {
    const at::Tensor x = at::randn({up_to(20), up_to(50), 2 * width_for(round, 6)}) * (round == 0 ? 50 : 2);
    const at::Tensor real = at::rand({x.size(0), x.size(1), 1}).round();
    const auto call = [&](auto op, const Tensors& t) { return op(t[0], on_same_device(t, real)); };
    expect_same({.ours = with(masked_glu, call), .aten = with(aten::masked_glu, call), .inputs = {x}});
  }
}

TEST_P(FloatOps, RotationEqualsATen) {
  for (int round = 0; round < rounds(10, 2); ++round) {
    const at::Tensor angles = at::randn({up_to(90), up_to(40)});
    const auto call = [&](auto op, const Tensors& t) {
      return op(t[0], {.cosines = on_same_device(t, angles.cos()), .sines = on_same_device(t, angles.sin())});
    };
    expect_same({.ours = with(ops::apply_rotary, call),
                 .aten = with(aten::apply_rotary, call),
                 .inputs = {at::randn({up_to(20), angles.size(0), 6 * up_to(4) * angles.size(1)})}});
  }
}

TEST_P(Ops, WhatComesBeforeDropoutEqualsATen) {
  for (int round = 0; round < rounds(12, 6); ++round) {
    const BeforeDropout first{.activation = static_cast<Activation>(round % 3), .factor = 0.5};
    const at::Tensor x = at::randn({up_to(on_gpu() ? 90 : 900), width_for(round, 20)}) * (round < 3 ? 50 : 2);
    const auto call = [&](auto op, const Tensors& t) {
      return op(t[0], t[1], mask_of(0.3, round, t[0].device()), first);
    };
    expect_same({.ours = with(dropout, call),
                 .aten = with(aten::dropout, call),
                 .inputs = {x, at::randn_like(x)},
                 .cuda_kernel = "dtrain::dropout_backward"});
  }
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

TEST_P(Ops, ANanIsNeverHidden) {
  const at::Tensor weight = placed(at::randn({16, 48}));
  const at::Tensor bias = placed(at::randn({16}));
  const auto ones = [] { return placed(at::ones({48})); };
  for (int64_t place = 0; place < 4; ++place) {
    const at::Tensor values = at::randn({1, 4, 48});
    values[0][place][place * 11] = NAN;
    const at::Tensor x = placed(values.to(GetParam().type));
    const auto outputs = [&] {
      Tensors y = {linear(x, weight, bias, Activation::relu),
                   linear_cross_entropy(x, weight.narrow(0, 0, 5), bias.narrow(0, 0, 5),
                                        {.ids = placed(at::ones({1, 4}, at::kLong))}),
                   layer_norm(x, ones(), ones())};
      for (const bool training : {false, true}) {
        y.push_back(batch_norm_relu_pool(x.view({1, 2, 2, 48}).permute({0, 3, 1, 2}),
                                         {ones(), ones(), ones(), ones()}, training));
        for (const Activation activation : {Activation::relu, Activation::silu}) {
          y.push_back(
              batch_norm(x.view({4, 48, 1, 1}), {ones(), ones(), ones(), ones()}, training, activation));
          y.push_back(dropout(x, {}, mask_of(0.5, 1), {.activation = activation}));
        }
      }
      return y;
    };
    for (const at::Tensor& y : train("dtrain::cross_entropy", [&] { return forward(outputs); })) {
      EXPECT_TRUE(has_nan(y));
    }
  }
}

TEST_P(FloatOps, OperationsWithNoCudaKernelNeverHideANan) {
  for (int64_t place = 0; place < 4; ++place) {
    const at::Tensor values = at::randn({1, 4, 48});
    values[0][place][place * 11] = NAN;
    const at::Tensor x = placed(values);
    EXPECT_TRUE(has_nan(depthwise_conv1d(x, placed(at::randn({48, 1, 3})), placed(at::randn({48})))));
    EXPECT_TRUE(has_nan(masked_glu(x.repeat({1, 1, 2}), placed(at::ones({1, 4, 1})))));
    EXPECT_TRUE(has_nan(
        convolution(x.view({1, 48, 2, 2}).repeat({1, 1, 8, 8}), placed(at::ones({16, 48, 3, 3})), 1)));
    if (!on_gpu() && cpu::kernels::selected() != nullptr) {
      EXPECT_TRUE(has_nan(self_attention(x, 1, {})));
    }
  }
}

TEST_P(FloatOps, DropoutDropsItsShareAtRandomAndBackwardUsesTheSameMask) {
  const auto results = [] {
    const at::Tensor x = at::ones({1000, 333}, device()).requires_grad_();
    const at::Tensor residual = at::full({1000, 333}, 10.0, device()).requires_grad_();
    const at::Tensor y = dropout(x, residual, mask_of(0.2, 1));
    y.sum().backward();
    return Tensors{y, x.grad(), residual.grad(), dropout(x, {}, mask_of(0.2, 2))};
  };
  const Tensors got = train("dtrain::dropout", results);
  const at::Tensor mask = got[0] - 10;
  expect_close(got[1], mask);
  expect_close(got[2], at::ones_like(mask));
  const at::Tensor dropped = mask.eq(0).to(at::kFloat);
  expect_close(mask, (1 - dropped) * 1.25);
  EXPECT_NEAR(dropped.mean().item<double>(), 0.2, 0.003);

  // Whether an element is dropped must be independent of its neighbours, and of the next key's mask.
  for (const at::Tensor& second : {dropped.roll(1), dropped.roll(16), dropped.roll(333), got[3].eq(0)}) {
    EXPECT_NEAR((dropped * second).mean().item<double>(), 0.04, 0.0015);
  }
  if (GetParam().threads == 1) return;
  at::set_num_threads(1);
  EXPECT_TRUE(results()[0].equal(got[0]));
}

TEST_P(FloatOps, PaddingASequenceLeavesItsDropoutMaskAsItIs) {
  const Tensors masks = train("dtrain::dropout", [] {
    return Tensors{dropout(at::ones({9, 24, 48}, device()), {}, mask_of(0.5, 1)),
                   dropout(at::ones({9, 19, 48}, device()), {}, mask_of(0.5, 1))};
  });
  EXPECT_TRUE(masks[0].narrow(1, 0, 19).equal(masks[1]));
}

TEST_P(Ops, GradientsWrittenInPlaceEqualAutogradsAndLeaveHooksWorking) {
  const at::Tensor x = placed(at::randn({5, 7, 32}));
  const Labels labels{.ids = placed(at::randint(32, {5, 7}, at::kLong))};
  const Tensors values = {at::randn({96, 32}) / 4, at::randn({96}), at::randn({32}), at::randn({32}),
                          at::randn({32, 32})};
  const auto gradients = [&](bool in_place) {
    Tensors t;
    for (const at::Tensor& value : values) {
      t.push_back(placed(value).requires_grad_());
      t.back().mutable_grad() = at::ones_like(t.back());
    }
    t[2].register_hook([](const at::Tensor& grad) { return grad * 3; });
    const Tensors loss = forward([&] {
      const at::Tensor hidden =
          linear(x, t[0].split_with_sizes({64, 32})[1], t[1].split_with_sizes({64, 32})[1]);
      return Tensors{
          linear_cross_entropy(linear(layer_norm(hidden, t[2], t[3]), t[4], t[3]), t[4], t[2], labels)};
    });
    std::optional<InPlaceGradients> scope;
    if (in_place) scope.emplace();
    (loss[0] * 2).backward();
    for (at::Tensor& parameter : t) parameter = parameter.grad().flatten();
    return at::cat(t);
  };
  const Tensors both =
      train("dtrain::bias_gradient", [&] { return Tensors{gradients(true), gradients(false)}; });
  expect_close(both[0], both[1]);
}

}  // namespace
}  // namespace dtrain::ops
