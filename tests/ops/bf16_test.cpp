// Under bf16 on a CPU, oneDNN multiplies the matrices, and the operations between them stay fused.
#include <ATen/ATen.h>

#include "back_ends.hpp"
#include "ops/aten.hpp"

namespace dtrain::ops {
namespace {

TEST_P(CpuBf16Ops, FusedOperationsHaveATensValuesAndDtypes) {
  const auto expect = [](auto ours, auto theirs, auto call, const Tensors& inputs) {
    const Case test{.ours = with(ours, call), .aten = with(theirs, call), .inputs = inputs};
    expect_same(test);
    Tensors given = inputs;
    given[0] = given[0].to(at::kBFloat16);
    EXPECT_EQ(forward([&] { return test.ours(given); })[0].scalar_type(),
              forward([&] { return test.aten(given); })[0].scalar_type());
  };
  const at::Tensor x = at::randn({2, 70, 36});
  const DropoutMask mask = mask_of(0.2, 1);
  const BeforeDropout silu{.activation = Activation::silu};
  expect(dropout, aten::dropout, [&](auto op, const Tensors& t) { return op(t[0], {}, mask, silu); }, {x});
  expect(dropout, aten::dropout, [&](auto op, const Tensors& t) { return op(t[0], t[1], mask, {}); }, {x, x});
  expect(self_attention, aten::self_attention,
         [&](auto op, const Tensors& t) { return op(t[0], 2, {.causal = true}, mask); }, {x});
  expect(masked_glu, aten::masked_glu,
         [](auto op, const Tensors& t) { return op(t[0], at::ones({2, 70, 1}, t[0].scalar_type())); }, {x});
  expect(depthwise_conv1d, aten::depthwise_conv1d,
         [](auto op, const Tensors& t) { return op(t[0], t[1], t[2]); },
         {x, at::randn({36, 1, 5}), at::randn({36})});
  const at::Tensor angles = at::randn({70, 3});
  expect(
      ops::apply_rotary, aten::apply_rotary,
      [&](auto op, const Tensors& t) { return op(t[0], {.cosines = angles.cos(), .sines = angles.sin()}); },
      {x});
  const Labels labels{.ids = at::randint(19, {2, 70}, at::kLong)};
  expect(linear_cross_entropy, aten::linear_cross_entropy,
         [&](auto op, const Tensors& t) { return op(t[0], t[1], t[2], labels); },
         {x, at::randn({19, 36}) / 8, at::randn({19})});
}

}  // namespace
}  // namespace dtrain::ops
