// The CPU kernels at the sizes where one of their tiles, blocks or vectors ends.
#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <c10/core/CPUAllocator.h>

#include "back_ends.hpp"
#include "dtrain/ops/trial_scale.hpp"
#include "ops/cpu/support.hpp"

namespace dtrain::ops {
namespace {

/// A random matrix, or its transpose, in the middle of a larger one that is full of NaNs.
struct FramedMatrix {
  FramedMatrix(int64_t rows, int64_t columns, bool transposed)
      : frame(at::full({(transposed ? columns : rows) + 2, (transposed ? rows : columns) + 3}, NAN)),
        values(frame.slice(0, 1, -1).slice(1, 1, -2).normal_()) {
    if (transposed) values = values.t();
  }

  [[nodiscard]] cpu::kernels::StridedMatrix strided() const {
    return {cpu::floats(values), values.stride(0), values.stride(1)};
  }

  at::Tensor frame, values;
};

struct MultiplyCase {
  int64_t m, n, k;
  /// The bits say whether `a` and `b` are transposed, and whether ReLU follows. The rest is the start of the
  /// sum: nothing, a bias, or `c` itself.
  int64_t variant;
};

/// Returns a multiply's result, and the exact one. Any read past an edge would bring a NaN in.
std::pair<at::Tensor, at::Tensor> multiplied(
    const MultiplyCase& test, const std::function<void(const cpu::kernels::Matmul&)>& multiply) {
  const FramedMatrix a(test.m, test.k, (test.variant & 1) != 0);
  const FramedMatrix b(test.k, test.n, (test.variant & 2) != 0);
  const FramedMatrix c(test.m, test.n, false);
  const FramedMatrix bias(1, test.n, false);
  const bool relu = (test.variant & 4) != 0;
  const int64_t start = test.variant / 8;
  at::Tensor exact = a.values.to(at::kDouble).mm(b.values.to(at::kDouble));
  if (start > 0) exact += start == 1 ? bias.values : c.values;
  if (start < 2) c.values.fill_(NAN);
  multiply({.m = test.m,
            .n = test.n,
            .k = test.k,
            .a = a.strided(),
            .b = b.strided(),
            .c = {cpu::floats(c.values), c.values.stride(0)},
            .bias = start == 1 ? cpu::floats(bias.values) : nullptr,
            .relu = relu,
            .accumulate = start == 2});
  EXPECT_EQ(c.frame.isnan().sum().item<int64_t>(), c.frame.numel() - c.values.numel());
  return {c.values, relu ? exact.relu() : exact};
}

constexpr int64_t kMultiplyVariants = 24;

TEST_P(CpuOps, AMatrixMultiplyIsRightAtTheEdgesOfItsTilesAndBlocks) {
  if (cpu::kernels::selected() == nullptr) GTEST_SKIP() << "this is ATen";
  std::vector<MultiplyCase> cases;
  for (int64_t variant = 0; variant < 4; ++variant) {
    for (const int64_t rows : {1535, 1536, 1537}) cases.push_back({rows, 17, 512, variant + 8});
    cases.push_back({1537, 16, 256, variant + 16});
    cases.push_back({7, 8209, 3, variant + 12});
    cases.push_back({520, 515, 513, (variant * 7) + 1});
  }
  for (int64_t round = 0; round < 30 * kMultiplyVariants; ++round) {
    cases.push_back({.m = one_of({1, 2, 3, 4, 5, 6, 7, 12, 13, 71, 72, 73, 253}),
                     .n = one_of({1, 7, 8, 9, 15, 16, 17, 33, 48, 63, 64, 65, 96, 97, 192, 193, 256, 257}),
                     .k = one_of({1, 2, 7, 8, 9, 16, 17, 128, 129, 255, 256, 257, 511, 512, 513}),
                     .variant = round % kMultiplyVariants});
  }
  for (const MultiplyCase& test : cases) {
    SCOPED_TRACE(testing::Message() << test.m << " x " << test.k << " x " << test.n << ", " << test.variant);
    const auto [got, exact] = multiplied(test, cpu::multiply);
    expect_close(got, exact);
  }
}

TEST_P(CpuOps, AMatrixMultiplyInLibTorchHasTheSameMeaning) {
  for (int64_t variant = 0; variant < kMultiplyVariants; ++variant) {
    for (const auto& [type, tolerance] : {std::pair(at::kFloat, 1e-4), {at::kBFloat16, 0.2}}) {
      const auto [got, exact] =
          multiplied({.m = up_to(9), .n = up_to(40), .k = up_to(40), .variant = variant},
                     [type = type](const auto& p) { cpu::multiply_by_libtorch(p, type); });
      EXPECT_LE((got - exact).abs().max().item<double>(), tolerance) << variant;
    }
  }
}

TEST_P(CpuOps, AMultiplyOnTheKernelsHasTheSameBitsOnAnyNumberOfThreadsAndInAnyBatch) {
  if (cpu::kernels::selected() == nullptr) GTEST_SKIP() << "this is ATen";
  const at::Tensor x = at::randn({700, 600});
  const at::Tensor weight = at::randn({203, 600});
  const at::Tensor y = ops::linear(x, weight, {});
  at::set_num_threads(4);
  EXPECT_TRUE(ops::linear(x, weight, {}).equal(y));
  EXPECT_TRUE(ops::linear(x.slice(0, 5, 8), weight, {}).equal(y.slice(0, 5, 8)));
}

at::Tensor attention_by_definition(const Tensors& t, const AttentionOptions& options) {
  const at::Tensor places = at::arange(t[1].size(2));
  at::Tensor scores = t[0].matmul(t[1].transpose(2, 3)) * options.scale;
  if (const at::Tensor& mask = options.dense_mask; mask.defined()) {
    scores = mask.is_floating_point() ? scores + mask : scores.masked_fill(~mask, -INFINITY);
  }
  if (const at::Tensor& lengths = options.visibility.lengths; lengths.defined()) {
    scores = scores.masked_fill(places >= lengths.view({-1, 1, 1, 1}), -INFINITY);
  }
  if (options.visibility.causal) {
    scores = scores.masked_fill(places > at::arange(t[0].size(2)).unsqueeze(1), -INFINITY);
  }
  return aten::dropout(at::_safe_softmax(scores, 3), {}, options.dropout, {}).matmul(t[2]);
}

/// A case whose inputs are the queries, keys and values, and perhaps a mask that is learnt.
Case attention_case(const AttentionOptions& options, Tensors inputs) {
  const auto options_for = [=](const Tensors& t) {
    AttentionOptions all = options;
    if (t.size() > 3) all.dense_mask = t[3];
    return all;
  };
  return {
      .ours = [=](const Tensors& t) { return Tensors{scaled_attention(t[0], t[1], t[2], options_for(t))}; },
      .aten = [=](const Tensors& t) { return Tensors{attention_by_definition(t, options_for(t))}; },
      .inputs = std::move(inputs)};
}

TEST_P(CpuOps, AttentionIsRightAtTheEdgesOfItsBlocksWithEveryKindOfMask) {
  constexpr int64_t kQueries = cpu::kernels::kQueryBlock;
  constexpr int64_t kKeys = cpu::kernels::kKeyBlock;
  for (int round = 0; round < 100; ++round) {
    const int64_t queries =
        one_of({1, 7, 9, 16, 17, kQueries - 1, kQueries, kQueries + 1, (3 * kQueries) + 5});
    const int64_t keys = one_of({1, 5, kQueries, kKeys - 1, kKeys, kKeys + 1, 2 * kKeys, (3 * kKeys) + 1});
    const int64_t size = one_of({1, 7, 16, 24, 36, 65});
    const int64_t batch = up_to(2);
    const int64_t heads = up_to(2);
    AttentionOptions options{
        .visibility = {.causal = up_to(2) == 1}, .scale = 0.3, .dropout = mask_of(round % 2 * 0.3, round)};
    if (up_to(2) == 1) {
      options.visibility.lengths = (at::arange(batch) + one_of({1, kKeys, keys})).clamp_max(keys);
    }
    Tensors inputs = {at::randn({batch, heads, queries, size}), at::randn({batch, heads, keys, size}),
                      at::randn({batch, heads, keys, size})};
    // The second of these masks hides all keys from some queries, and the third hides whole blocks of keys.
    if (round % 5 == 1) options.dense_mask = at::rand({batch, 1, 1, keys}) < 0.7;
    if (round % 5 == 2) options.dense_mask = at::rand({queries, 1}) < 0.7;
    if (round % 5 == 3) options.dense_mask = at::arange(keys) >= at::arange(queries).unsqueeze(1);
    if (round % 5 == 4) inputs.push_back(at::randn({1, heads, queries, keys}) * 3);
    SCOPED_TRACE(testing::Message() << "round " << round << " with " << keys << " keys");
    expect_same(attention_case(options, inputs));
  }
}

TEST_P(CpuOps, AQueryWhoseMaskIsAllTheLowestFloatAttendsEvenly) {
  if (cpu::kernels::selected() == nullptr) GTEST_SKIP() << "this is ATen";
  const at::Tensor v = at::randn({1, 1, 150, 8}).requires_grad_();
  const at::Tensor mask = at::full({1, 150}, std::numeric_limits<float>::lowest());
  const at::Tensor y = scaled_attention(at::randn({1, 1, 1, 8}), at::randn_like(v), v, {.dense_mask = mask});
  expect_close(y, v.to(at::kDouble).mean(2, /*keepdim=*/true));
  y.sum().backward();
  expect_close(v.grad() * 150, at::ones_like(v));
}

TEST_P(CpuOps, PackedRowsGetWhatTheyWouldInThePaddedBatch) {
  for (int round = 0; round < 12; ++round) {
    const int64_t queries = one_of({1, 9, 64, 65, 150});
    const int64_t keys = one_of({1, 11, 64, 140});
    const int64_t width = 2 * one_of({16, 20});
    const at::Tensor query_lengths = at::randint(1, queries + 1, {3}, at::kLong);
    const at::Tensor key_lengths = at::randint(1, keys + 1, {3}, at::kLong);
    const at::Tensor real = (at::arange(queries) < query_lengths.unsqueeze(1)).unsqueeze(2);
    const auto layer = [&](const Tensors& t, const Packing& of_queries, const Packing& of_keys) {
      DropoutMask mask = mask_of(0.3, round);
      mask.offsets = of_queries.offsets;
      const at::Tensor own = self_attention(
          of_queries.pack(t[0]), 2, {.causal = true, .queries = of_queries, .keys = of_queries}, mask);
      const at::Tensor other = attention(
          own, of_keys.pack(t[1]), 2, {.lengths = key_lengths, .queries = of_queries, .keys = of_keys}, mask);
      return Tensors{of_queries.unpack(dropout(other, own, mask)) * real};
    };
    const Packing of_queries = Packing::of(query_lengths, queries);
    EXPECT_EQ(of_queries.is_packed(), cpu::kernels::selected() != nullptr);
    expect_same(
        {.ours = [&](const Tensors& t) { return layer(t, of_queries, Packing::of(key_lengths, keys)); },
         .aten = [&](const Tensors& t) { return layer(t, {}, {}); },
         .inputs = {at::randn({3, queries, 3 * width}), at::randn({3, keys, 2 * width})},
         .cpu_kernel = false});
  }
}

/// Adds up the sizes of the tensors that are made while it exists.
class CountingAllocator final : public c10::Allocator {
 public:
  CountingAllocator() { c10::SetCPUAllocator(this, kPriority); }
  CountingAllocator(const CountingAllocator&) = delete;
  CountingAllocator& operator=(const CountingAllocator&) = delete;
  ~CountingAllocator() override { c10::SetCPUAllocator(usual_, kPriority); }

  c10::DataPtr allocate(size_t size) override {
    bytes += size;
    return usual_->allocate(size);
  }
  void copy_data(void* to, const void* from, size_t size) const override {
    default_copy_data(to, from, size);
  }

  std::atomic<size_t> bytes = 0;

 private:
  static constexpr uint8_t kPriority = 1;
  c10::Allocator* usual_ = c10::GetCPUAllocator();
};

TEST_P(CpuOps, AttentionsMemoryGrowsInLineWithTheLength) {
  if (cpu::kernels::selected() == nullptr) GTEST_SKIP() << "this is ATen";
  const auto bytes_for = [](int64_t length) {
    const CountingAllocator counter;
    const at::Tensor qkv = at::randn({1, length, 3L * 8}).requires_grad_();
    self_attention(qkv, 1, {.causal = true}, mask_of(0.1, 1)).sum().backward();
    return counter.bytes.load();
  };
  const size_t shorter = bytes_for(512);
  EXPECT_GT(shorter, 0);
  EXPECT_LE(bytes_for(2048), 4 * shorter);
}

TEST_P(CpuOps, CrossEntropyIsRightAtTheEdgesOfItsBlocksOfRows) {
  for (const int64_t rows : {1, 255, 256, 257, 513}) {
    const int64_t classes = one_of({1, 15, 16, 17, 33, 515});
    const Labels labels{.ids = at::randint(classes, {rows}, at::kLong), .ignored = -100, .smoothing = 0.1};
    const auto call = [&](auto op, const Tensors& t) { return op(t[0], t[1], t[2], labels); };
    expect_same({.ours = with(linear_cross_entropy, call),
                 .aten = with(aten::linear_cross_entropy, call),
                 .inputs = {at::randn({rows, 21}), at::randn({classes, 21}) / 4, at::randn({classes})}});
  }
}

TEST_P(CpuOps, InATrialCrossEntropyHoldsTheBuffersOfTheWholeBatch) {
  if (cpu::kernels::selected() == nullptr) GTEST_SKIP() << "this is ATen";
  const at::Tensor weight = at::randn({20'000, 4}).requires_grad_();
  const auto bytes_for = [&](int64_t rows, double factor) {
    const CountingAllocator counter;
    const TrialScale scale(factor);
    linear_cross_entropy(at::ones({rows, 4}), weight, {}, {.ids = at::ones({rows}, at::kLong)});
    return static_cast<double>(counter.bytes);
  };
  EXPECT_NEAR(bytes_for(10, 60) / bytes_for(600, 1), 1, 0.01);
  EXPECT_LT(bytes_for(10, 1) / bytes_for(600, 1), 0.1);
}

TEST_P(CpuOps, CrossEntropyDoesNoWorkOnIgnoredRows) {
  if (cpu::kernels::selected() == nullptr) GTEST_SKIP() << "this is ATen";
  const at::Tensor weight = at::randn({5, 8}).requires_grad_();
  const at::Tensor x = at::randn({3, 8});
  x[1].fill_(NAN);
  linear_cross_entropy(x, weight, {}, {.ids = at::tensor({1L, 0L, 4L}), .ignored = 0}).backward();
  EXPECT_TRUE(weight.grad().isfinite().all().item<bool>());
  EXPECT_EQ(
      linear_cross_entropy(at::ones_like(x), weight, {}, {.ids = at::zeros({3}, at::kLong)}).item<float>(),
      0);
}

TEST_P(CpuOps, ThreadsDivideOneImageInAConvolutionAndInBatchNorm) {
  for (const auto& [side, stride] : {std::array{1, 1}, {1, 2}, {3, 1}, {3, 2}, {5, 1}, {5, 3}, {7, 2}}) {
    const auto call = [stride = stride](auto op, const Tensors& t) { return op(t[0], t[1], stride); };
    expect_same({.ours = with(convolution, call),
                 .aten = with(aten::convolution, call),
                 .inputs = {at::randn({up_to(2), side == 1 ? 64 : 19, 60 + up_to(3), 60 + up_to(3)}),
                            at::randn({side == 1 ? 70 : 16, side == 1 ? 64 : 19, side, side})}});
  }
  const auto state = [](const Tensors& t) {
    return BatchNormState{t[1], t[2], at::zeros_like(t[1]), at::ones_like(t[1])};
  };
  const Tensors inputs = {(at::randn({1, 40, 114, 90}) * 2).round(), at::randn({40}), at::randn({40})};
  const auto norm = [&](auto op, const Tensors& t) {
    return op(t[0], state(t), true, Activation::relu, t[0]);
  };
  expect_same({.ours = with(batch_norm, norm), .aten = with(aten::batch_norm, norm), .inputs = inputs});
  const auto pool = [&](auto op, const Tensors& t) { return op(t[0], state(t), true); };
  expect_same({.ours = with(batch_norm_relu_pool, pool),
               .aten = with(aten::batch_norm_relu_pool, pool),
               .inputs = inputs});
}

}  // namespace
}  // namespace dtrain::ops
