// The operations that users' graphs need beyond those of the built-in models.
#include <ATen/ATen.h>

#include "back_ends.hpp"
#include "dtrain/device/instruction_set.hpp"
#include "ops/aten.hpp"

namespace dtrain::ops {
namespace {

TEST_P(FloatOps, BothKindsOfGeluEqualATen) {
  for (const bool approximate : {false, true}) {
    const auto call = [&](auto op, const Tensors& t) { return op(t[0], approximate); };
    expect_same(
        {.ours = with(gelu, call), .aten = with(aten::gelu, call), .inputs = {at::randn({70, 9, 16}) * 2}});
    const at::Tensor far = at::tensor({-1e4F, -30.0F, 30.0F, 1e4F}).repeat({4});
    EXPECT_TRUE(gelu(placed(far), approximate).cpu().equal(far.relu()));
    EXPECT_TRUE(gelu(placed(far * NAN), approximate).cpu().isnan().all().item<bool>());
  }
}

TEST_P(FloatOps, SwiGluEqualsATen) {
  const auto call = [](auto op, const Tensors& t) { return op(t[0], t[1]); };
  expect_same({.ours = with(swiglu, call),
               .aten = with(aten::swiglu, call),
               .inputs = {at::randn({70, 9, 48}) * 3, at::randn({70, 9, 48})}});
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
    // The last rounds are too long for the CPU's kernel. A GPU draws its own dropout.
    const int64_t keys = round < 12 ? up_to(70) : 130;
    const int64_t queries = causal ? keys : up_to(40);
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
                            at::randn({3, 2, keys, size})},
                 .cpu_kernel = false});
  }
}

TEST_P(FloatOps, ALinearLayerWithNoBiasAndATransposedOrLargeWeightEqualsATen) {
  if (on_gpu()) return;
  for (const int64_t width : {48, 528}) {
    for (const bool is_transposed : {false, true}) {
      const auto call = [&](auto op, const Tensors& t) {
        return op(t[0], is_transposed ? t[1].t() : t[1], at::Tensor(), Activation::none);
      };
      expect_same({.ours = with(linear, call),
                   .aten = with(aten::linear, call),
                   .inputs = {at::randn({50, width}),
                              is_transposed ? at::randn({width, 512}) : at::randn({512, width})},
                   .cpu_kernel = width == 48 || device::has_slow_blas()});
    }
  }
}

TEST_P(FloatOps, AFrozenOutputLayerWithNoBiasStillPassesTheGradientOn) {
  if (on_gpu()) return;
  const at::Tensor weight = at::randn({37, 32});
  const Labels labels{.ids = at::randint(37, {200}, at::kLong), .ignored = 5};
  const auto call = [&](auto op, const Tensors& t) {
    return op(t[0], weight.to(t[0].scalar_type()), at::Tensor(), labels);
  };
  expect_same({.ours = with(linear_cross_entropy, call),
               .aten = with(aten::linear_cross_entropy, call),
               .inputs = {at::randn({200, 32})}});
}

}  // namespace
}  // namespace dtrain::ops
