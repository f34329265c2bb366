// The operations of a Transformer or a Conformer, and what holds for all operations, on every back end.
#include "dtrain/ops/ops.hpp"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include "back_ends.hpp"
#include "dtrain/ops/gradients.hpp"
#include "ops/aten.hpp"
#include "ops/cpu_kernels.hpp"

namespace dtrain::ops {
namespace {

at::Tensor on_same_device(const Tensors& inputs, const at::Tensor& x) {
  return x.defined() ? x.to(inputs[0].device()) : x;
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
