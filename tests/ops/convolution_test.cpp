// The convolutions, by each of their algorithms, on every back end.
#include <ATen/ATen.h>

#include "back_ends.hpp"
#include "ops/aten.hpp"

namespace dtrain::ops {
namespace {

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

}  // namespace
}  // namespace dtrain::ops
