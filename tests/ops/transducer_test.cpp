#include "dtrain/ops/transducer.hpp"

#include <ATen/ATen.h>

#include "back_ends.hpp"

namespace dtrain::ops {
namespace {

/// Graves's recursion, a cell at a time over all logits, with autograd's gradients.
at::Tensor transducer_by_definition(const Tensors& t, const TransducerTargets& targets) {
  Tensors losses;
  for (int64_t i = 0; i < t[0].size(0); ++i) {
    const at::Tensor log_probs =
        at::linear((t[0][i].unsqueeze(1) + t[1][i]).tanh(), t[2], t[3]).log_softmax(2);
    Tensors reached(targets.counts[i] + 1, at::full({}, -1e4, at::kDouble));
    reached[0] = at::zeros({}, at::kDouble);
    for (int64_t frame = 0; frame < targets.frames[i]; ++frame) {
      const at::Tensor cells = log_probs[frame];
      for (int64_t u = 0; u < targets.counts[i]; ++u) {
        reached[u + 1] =
            reached[u + 1].logaddexp(reached[u] + cells[u][targets.labels[i][u].item<int64_t>()]);
      }
      for (int64_t u = 0; u <= targets.counts[i]; ++u) reached[u] = reached[u] + cells[u][0];
    }
    losses.push_back(-reached.back());
  }
  return at::stack(losses);
}

TEST_P(Ops, TheTransducersLossEqualsItsDefinition) {
  for (int round = 0; round < rounds(6, 2); ++round) {
    const int64_t width = width_for(round, 2);
    // The last round has several blocks in a sample, and cells that no path passes through.
    const bool is_large = round == 5;
    const int64_t classes = is_large ? 520 : 1 + up_to(40);
    const int64_t frames = is_large ? 50 : up_to(9);
    const int64_t tokens = is_large ? 14 : up_to(6);
    const TransducerTargets targets{.labels = at::randint(1, classes, {3, tokens}, at::kLong),
                                    .frames = {up_to(frames), frames, up_to(frames)},
                                    .counts = {tokens, up_to(tokens), 0}};
    TransducerTargets on_device = targets;
    on_device.labels = placed(targets.labels);
    // Every back end has the same autograd node, which the clone hides from the check for a CPU kernel.
    expect_same({.ours =
                     [&](const Tensors& t) {
                       return Tensors{transducer_loss(t[0], t[1], t[2], t[3], on_device).clone()};
                     },
                 .aten = [&](const Tensors& t) { return Tensors{transducer_by_definition(t, targets)}; },
                 .inputs = {at::randn({3, frames, width}), at::randn({3, tokens + 1, width}),
                            at::randn({classes, width}) * (is_large ? 1.0 : 0.3), at::randn({classes})},
                 .cpu_kernel = false});
  }
}

TEST_P(FloatOps, TokensWithNoFramesHaveAnInfiniteTransducerLossAndSpoilNoGradient) {
  Tensors t = {at::randn({3, 4, 16}), at::randn({3, 3, 16}), at::randn({5, 16}), at::randn({5})};
  for (at::Tensor& one : t) one = placed(one).requires_grad_();
  const at::Tensor losses = transducer_loss(
      t[0], t[1], t[2], t[3],
      {.labels = placed(at::ones({3, 2}, at::kLong)), .frames = {0, 0, 4}, .counts = {2, 0, 2}});
  EXPECT_TRUE(losses.slice(0, 0, 2).cpu().equal(at::tensor({INFINITY, 0.0F})));
  losses.masked_fill(losses.isinf(), 0).sum().backward();
  for (const at::Tensor& one : t) EXPECT_TRUE(one.grad().cpu().isfinite().all().item<bool>());
  EXPECT_GT(t[2].grad().cpu().abs().max().item<float>(), 0);
}

}  // namespace
}  // namespace dtrain::ops
