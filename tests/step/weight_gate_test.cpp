#include "dtrain/step/weight_gate.hpp"

#include <ATen/ATen.h>

#include "dtrain/ops/ops.hpp"
#include "dtrain/ops/transducer.hpp"
#include "support.hpp"

namespace dtrain::step {
namespace {

/// An operation on its arguments, each of which a test in turn makes the weight that is still being gathered.
struct Operation {
  std::string name;
  std::vector<std::vector<int64_t>> shapes;
  std::function<at::Tensor(const std::vector<at::Tensor>&)> run;
};

std::vector<Operation> operations() {
  const auto none = ops::Activation::none;
  const auto norm = [](const auto& t) {
    return ops::BatchNormState{t[1], t[2], at::zeros({16}), at::ones({16})};
  };
  const std::vector<int64_t> rows = {2, 8, 16};
  const std::vector<int64_t> maps = {8, 16, 8, 8};
  const std::vector<int64_t> heads = {2, 1, 8, 16};
  return {
      {"linear", {rows, {16, 16}, {16}}, [=](const auto& t) { return ops::linear(t[0], t[1], t[2], none); }},
      {"embedding", {{16, 16}}, [](const auto& t) { return ops::embedding(t[0], at::arange(9)); }},
      {"cross entropy",
       {rows, {16, 16}, {16}},
       [](const auto& t) {
         return ops::linear_cross_entropy(t[0], t[1], t[2], {.ids = at::ones({2, 8}, at::kLong)});
       }},
      {"transducer",
       {rows, {2, 4, 16}, {16, 16}, {16}},
       [](const auto& t) {
         const ops::TransducerTargets targets{at::ones({2, 3}, at::kLong), {8, 5}, {2, 3}};
         return ops::transducer_loss(t[0], t[1], t[2], t[3], targets);
       }},
      {"layer norm",
       {rows, {16}, {16}},
       [](const auto& t) { return ops::layer_norm(t[0], t[1], t[2], 1e-5); }},
      {"rms norm", {rows, {16}}, [](const auto& t) { return ops::rms_norm(t[0], t[1], 1e-5); }},
      {"dropout and norm",
       {rows, rows, {16}, {16}},
       [](const auto& t) {
         return ops::dropout_layer_norm(t[0], t[1], {}, {.weight = t[2], .bias = t[3]}).normalized;
       }},
      {"dropout", {rows, rows}, [](const auto& t) { return ops::dropout(t[0], t[1], {}, {.factor = 0.5}); }},
      {"gelu", {rows}, [](const auto& t) { return ops::gelu(t[0], false); }},
      {"swiglu", {rows, rows}, [](const auto& t) { return ops::swiglu(t[0], t[1]); }},
      {"depthwise",
       {rows, {16, 1, 3}, {16}},
       [](const auto& t) { return ops::depthwise_conv1d(t[0], t[1], t[2]); }},
      {"convolution", {maps, {16, 16, 3, 3}}, [](const auto& t) { return ops::convolution(t[0], t[1], 1); }},
      {"batch norm",
       {maps, {16}, {16}, maps},
       [=](const auto& t) { return ops::batch_norm(t[0], norm(t), true, none, t[3]); }},
      {"pool",
       {maps, {16}, {16}},
       [=](const auto& t) { return ops::batch_norm_relu_pool(t[0], norm(t), true); }},
      {"attention",
       {heads, heads, heads},
       [](const auto& t) { return ops::scaled_attention(t[0], t[1], t[2], {}); }},
      {"a list", {rows, rows}, [](const auto& t) { return at::cat(t); }}};
}

TEST(WeightGate, NoOperationReadsAWeightBeforeItsSliceIsNeeded) {
  at::manual_seed(0);
  for (const Operation& operation : operations()) {
    for (size_t gathered = 0; gathered < operation.shapes.size(); ++gathered) {
      const std::vector<at::Tensor> arguments = c10::fmap(operation.shapes, [](const auto& shape) {
        const bool is_map = shape.size() == 4 && shape[1] == 16;
        return at::randn(shape).contiguous(is_map ? at::MemoryFormat::ChannelsLast
                                                  : at::MemoryFormat::Contiguous);
      });
      optim::Arena arena(
          {{"before", at::zeros({16})}, {"weight", arguments[gathered]}, {"after", at::zeros({16})}},
          at::kCPU);
      arena.set_share({.partition = {arena.ranges(), 0, 2}});
      const at::Tensor expected = operation.run(arguments);
      const at::Tensor values = arena.flat().clone();
      arena.flat().fill_(NAN);

      std::vector<int64_t> needs;
      const auto arrive = [&](int64_t slices) {
        needs.push_back(slices);
        arena.flat().copy_(values);
      };
      at::Tensor result;
      WeightGate(arena, /*sees_all_reads=*/true, {.on_slices_needed = arrive, .on_progress = [] {}}).run([&] {
        result = operation.run(arguments);
      });
      EXPECT_TRUE(result.equal(expected)) << operation.name << ", argument " << gathered;
      EXPECT_EQ(needs, (std::vector<int64_t>{2, 3})) << operation.name << ", argument " << gathered;
    }
  }
}

TEST(WeightGate, AnErrorWhileItWaitsIsThrownThoughLibTorchSwallowsThoseOfCallbacks) {
  optim::Arena arena({{"a", at::zeros({16})}, {"b", at::zeros({16})}}, at::kCPU);
  arena.set_share({.partition = {arena.ranges(), 0, 2}});
  const auto fail = [](int64_t slices) {
    if (slices == 1) throw Error("the link is down.");
  };
  WeightGate gate(arena, /*sees_all_reads=*/true, {.on_slices_needed = fail, .on_progress = [] {}});
  EXPECT_TRUE(refuses<Error>([&] { gate.run([&] { arena.tensors()[0].second.sum(); }); }, "link is down"));
}

}  // namespace
}  // namespace dtrain::step
