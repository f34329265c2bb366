// The operations that users' graphs need beyond those of the built-in models.
#include <ATen/ATen.h>

#include "back_ends.hpp"
#include "dtrain/ops/gradients.hpp"
#include "ops/aten.hpp"

namespace dtrain::ops {
namespace {

TEST_P(FloatOps, BothKindsOfGeluEqualATen) {
  for (const bool approximate : {false, true}) {
    const auto call = [&](auto op, const Tensors& t) { return op(t[0], approximate); };
    expect_same(
        {.ours = with(gelu, call), .aten = with(aten::gelu, call), .inputs = {at::randn({701, 9, 7}) * 2}});
    const at::Tensor far = at::tensor({-1e4F, -30.0F, 30.0F, 1e4F}).repeat({4});
    EXPECT_TRUE(gelu(placed(far), approximate).cpu().equal(far.relu()));
    EXPECT_TRUE(gelu(placed(far * NAN), approximate).cpu().isnan().all().item<bool>());
  }
}

TEST_P(FloatOps, SwiGluEqualsATen) {
  const auto call = [](auto op, const Tensors& t) { return op(t[0], t[1]); };
  expect_same({.ours = with(swiglu, call),
               .aten = with(aten::swiglu, call),
               .inputs = {at::randn({71, 9, 57}) * 3, at::randn({71, 9, 57})}});
}

TEST_P(FloatOps, RmsNormEqualsItsDefinition) {
  for (int round = 0; round < rounds(6, 2); ++round) {
    const int64_t width = width_for(round, 20);
    expect_same({.ours = [](const Tensors& t) { return Tensors{rms_norm(t[0], t[1], 0.25)}; },
                 .aten =
                     [](const Tensors& t) {
                       return Tensors{t[1] * t[0] / (t[0].square().mean(-1, true) + 0.25).sqrt()};
                     },
                 .inputs = {at::randn({up_to(40), up_to(40), width}) + 2, at::randn({width})}});
  }
}

TEST_P(FloatOps, ScaledAttentionWithMasksAndDropoutEqualsItsDefinition) {
  for (int round = 0; round < rounds(16, 4); ++round) {
    const bool causal = round % 2 == 0;
    const int64_t keys = round < 12 ? up_to(70) : 130;
    const int64_t queries = causal ? keys : up_to(40);
    // A GPU draws its own dropout.
    const double rate = round % 4 < 2 || on_gpu() ? 0 : 0.3;
    const int64_t size = 16 * up_to(3);
    const at::Tensor lengths = at::randint(1, keys + 1, {3}, at::kLong);
    const auto ours = [&](const Tensors& t) {
      const AttentionOptions options{.visibility = {.lengths = placed(lengths), .causal = causal},
                                     .scale = 0.2,
                                     .dropout = mask_of(rate, round)};
      return Tensors{scaled_attention(t[0], t[1], t[2], options)};
    };
    const auto definition = [&](const Tensors& t) {
      at::Tensor hidden = at::arange(keys) >= lengths.view({-1, 1, 1, 1});
      if (causal) hidden = hidden | (at::arange(keys) > at::arange(queries).unsqueeze(1));
      const at::Tensor weights =
          (t[0].matmul(t[1].transpose(2, 3)) * 0.2).masked_fill(hidden, -INFINITY).softmax(3);
      return Tensors{aten::dropout(weights, {}, mask_of(rate, round, c10::kCPU), {}).matmul(t[2])};
    };
    expect_same({.ours = ours,
                 .aten = definition,
                 .inputs = {at::randn({3, 2, queries, size}), at::randn({3, 2, keys, size}),
                            at::randn({3, 2, keys, size})}});
  }
}

TEST_P(CpuOps, ALinearLayerWithNoBiasAndATransposedOrLargeWeightEqualsATen) {
  for (const int64_t width : {48, 528}) {
    for (const bool is_transposed : {false, true}) {
      const auto call = [&](auto op, const Tensors& t) {
        return op(t[0], is_transposed ? t[1].t() : t[1], at::Tensor(), Activation::none);
      };
      expect_same({.ours = with(linear, call),
                   .aten = with(aten::linear, call),
                   .inputs = {at::randn({50, width}),
                              is_transposed ? at::randn({width, 512}) : at::randn({512, width})}});
    }
  }
}

TEST_P(CpuOps, AFrozenOutputLayerWithNoBiasStillPassesTheGradientOn) {
  const at::Tensor weight = at::randn({37, 32});
  const Labels labels{.ids = at::randint(37, {200}, at::kLong), .ignored = 5};
  const auto call = [&](auto op, const Tensors& t) {
    return op(t[0], weight.to(t[0].scalar_type()), at::Tensor(), labels);
  };
  expect_same({.ours = with(linear_cross_entropy, call),
               .aten = with(aten::linear_cross_entropy, call),
               .inputs = {at::randn({200, 32})}});
}

TEST_P(CpuOps, AFrozenLinearLayerStillPassesTheGradientOn) {
  const at::Tensor weight = at::randn({37, 21});
  const auto call = [&](auto op, const Tensors& t) {
    return op(t[0], weight.to(t[0].scalar_type()), t[1], Activation::none);
  };
  expect_same({.ours = with(linear, call),
               .aten = with(aten::linear, call),
               .inputs = {at::randn({9, 21}), at::randn({37})}});
}

TEST_P(CpuOps, AnEmbeddingEqualsATenAndGivesItsPaddingRowNoGradient) {
  for (const int64_t padding_id : {-1, 3}) {
    const at::Tensor ids = at::randint(11, {40, 90}, at::kLong);
    expect_same({.ours = [&](const Tensors& t) { return Tensors{ops::embedding(t[0], ids, padding_id)}; },
                 .aten = [&](const Tensors& t) { return Tensors{at::embedding(t[0], ids, padding_id)}; },
                 .inputs = {at::randn({13, 150})}});
  }
  // As with ATen's, both the result and the table may be written to before backward.
  const at::Tensor weight = at::ones({2, 3}).requires_grad_();
  const at::Tensor table = weight * 2;
  const at::Tensor rows = ops::embedding(table, at::tensor({1L})).mul_(3);
  table.add_(1);
  rows.sum().backward();
  EXPECT_TRUE(weight.grad().sum(1).equal(at::tensor({0.0F, 18.0F})));
  EXPECT_ANY_THROW(ops::embedding(at::randn({4, 2}).requires_grad_(), at::tensor({4L})));
  EXPECT_ANY_THROW(ops::embedding(at::randn({4, 2}).requires_grad_(), at::tensor({-1L})));
}

TEST_P(CpuOps, TiedTransposedAndChannelsLastWeightsGetTheSameGradientsInPlace) {
  const at::Tensor ids = at::randint(30, {3, 100}, at::kLong);
  const Tensors values = {at::randn({30, 20}), at::randn({20, 20}) / 4,
                          (at::randn({20, 20, 3, 3}) / 12).contiguous(at::MemoryFormat::ChannelsLast)};
  const auto gradients = [&](bool in_place) {
    Tensors t;
    for (const at::Tensor& value : values) {
      t.push_back(value.clone().requires_grad_());
      t.back().mutable_grad() = at::ones_like(value);
    }
    const at::Tensor maps =
        ops::linear(ops::embedding(t[0], ids), t[1].t(), {}).view({3, 10, 10, 20}).permute({0, 3, 1, 2});
    const at::Tensor loss =
        linear_cross_entropy(convolution(maps, t[2], 1).permute({0, 2, 3, 1}), t[0], {}, {.ids = ids});
    std::optional<InPlaceGradients> scope;
    if (in_place) scope.emplace();
    (loss * 2).backward();
    for (at::Tensor& parameter : t) parameter = parameter.grad().flatten();
    return at::cat(t);
  };
  expect_close(gradients(true), gradients(false));
}

}  // namespace
}  // namespace dtrain::ops
