// Tests of the optimizer step and the reductions on every back end, against their formulas in double.
#include <ATen/ATen.h>

#include <cmath>

#include "back_ends.hpp"
#include "dtrain/ops/kernel_check.hpp"
#include "dtrain/ops/reductions.hpp"
#include "dtrain/ops/update.hpp"

namespace dtrain::ops {
namespace {

using Kind = UpdateRule::Kind;

constexpr int64_t kArenaSize = int64_t{16} * 601;
/// The second parameter group begins here. The first ends 5 floats earlier, like a padded tensor.
constexpr int64_t kBorder = int64_t{16} * 200;
constexpr double kAverageDecay = 0.9;

struct StepInput {
  at::Tensor gradient;
  double count = 4;
  double loss_scale = 1;
  double must_be_finite = 0;
  double lr = 0.1;
};

at::Tensor random_arena(double scale) {
  const at::Tensor values = at::randn({kArenaSize}) * scale;
  values.slice(0, kBorder - 5, kBorder).zero_();
  return values;
}

at::Tensor by_group(double first, double second) {
  return at::cat(
      {at::full({kBorder}, first, at::kDouble), at::full({kArenaSize - kBorder}, second, at::kDouble)});
}

/// The reference optimizer. Returns the weights, their average, the step count, and then each step's gradient
/// norm and whether it was applied.
Tensors update_in_double(const UpdateRule& rule, const at::Tensor& start,
                         const std::vector<StepInput>& inputs) {
  at::Tensor weights = start.to(at::kDouble);
  at::Tensor first = at::zeros_like(weights);
  at::Tensor second = at::zeros_like(weights);
  at::Tensor weighted = at::zeros_like(weights);
  const at::Tensor decay = by_group(0.1, 0);
  double steps = 0;
  double mass = 0;
  Tensors figures;
  for (const StepInput& input : inputs) {
    at::Tensor g = input.gradient.to(at::kDouble) / (std::max(input.count, 1.0) * input.loss_scale);
    const auto norm = g.norm().item<double>();
    const bool applied = std::isfinite(norm + input.must_be_finite);
    figures.insert(figures.end(),
                   {at::scalar_tensor(std::isfinite(norm) ? norm : -1), at::scalar_tensor(applied)});
    if (!applied) continue;
    ++steps;
    const at::Tensor lr = by_group(input.lr, input.lr / 2);
    if (rule.max_grad_norm > 0) g = g / std::max(1.0, (norm + 1e-6) / rule.max_grad_norm);
    if (rule.kind == Kind::adamw) {
      weights = weights * (1 - (lr * decay));
    } else {
      g = g + (decay * weights);
    }
    if (rule.kind == Kind::sgd) {
      first = (rule.momentum * first) + g;
      weights = weights - (lr * (rule.nesterov ? g + (rule.momentum * first) : first));
    } else {
      first = at::lerp(g, first, rule.momentum);
      second = at::lerp(g * g, second, rule.beta2);
      const at::Tensor size = (second / (1 - std::pow(rule.beta2, steps))).sqrt() + rule.epsilon;
      weights = weights - (lr * first / (1 - std::pow(rule.momentum, steps)) / size);
    }
    weighted = (weighted * kAverageDecay) + weights;
    mass = (mass * kAverageDecay) + 1;
  }
  figures.insert(figures.begin(), {weights, weighted / mass, at::scalar_tensor(steps)});
  return figures;
}

Update new_update(const UpdateRule& rule, const at::Tensor& weights) {
  const auto zeros = [&](at::IntArrayRef shape) { return at::zeros(shape, weights.options()); };
  UpdateState state{.weights = weights, .first_moment = zeros({kArenaSize}), .steps = zeros({})};
  if (rule.kind != Kind::sgd) state.second_moment = zeros({kArenaSize});
  state.average = {.decay = kAverageDecay, .values = weights.clone(), .total_weight = zeros({})};
  state.groups = {{.ranges = {{.begin = 0, .end = kBorder - 5}}, .weight_decay = 0.1},
                  {.ranges = {{.begin = kBorder, .end = kArenaSize}}, .lr_factor = 0.5}};
  return {rule, state};
}

Tensors update_by(Update update, const std::vector<StepInput>& inputs) {
  const UpdateState& state = update.state();
  const auto number = [&](double value) { return at::full({}, value, state.weights.options()); };
  Tensors results = {state.weights, state.average.values, state.steps};
  for (const StepInput& input : inputs) {
    const at::Tensor gradient = input.gradient.to(state.weights.device()).clone();
    const UpdateOutcome outcome =
        update({.gradient_sum = gradient,
                .count = number(input.count),
                .lr = number(input.lr),
                .must_be_finite = number(input.must_be_finite),
                .loss_scale = input.loss_scale == 1 ? at::Tensor() : number(input.loss_scale)});
    results.insert(results.end(), {outcome.grad_norm.nan_to_num(-1, -1), outcome.applied});
    EXPECT_TRUE(gradient.eq(0).all().item<bool>());
  }
  return results;
}

/// The optimizer's and the reductions' kernels run only after they have passed the start-up check.
void turn_kernels_on(bool wanted) {
  if (!wanted) return;
  ASSERT_EQ(check_cuda_kernels(test_gpu()).value_or(""), "");
}

TEST_P(FloatOps, TheUpdateClipsSkipsStepsAndAveragesByItsFormulas) {
  const at::Tensor start = random_arena(1);
  const at::Tensor with_nan = random_arena(1);
  with_nan[kArenaSize - 1] = NAN;
  const std::vector<StepInput> inputs = {{.gradient = with_nan},
                                         {.gradient = random_arena(8)},
                                         {.gradient = random_arena(1024), .loss_scale = 1024, .lr = 0.03},
                                         {.gradient = random_arena(1), .must_be_finite = INFINITY},
                                         {.gradient = random_arena(0), .count = 0},
                                         {.gradient = random_arena(2)}};
  for (const UpdateRule& rule :
       {UpdateRule{.kind = Kind::sgd},
        {.kind = Kind::sgd, .momentum = 0.9, .max_grad_norm = 100},
        {.kind = Kind::sgd, .momentum = 0.9, .nesterov = true},
        {.kind = Kind::adam, .momentum = 0, .beta2 = 0.98, .epsilon = 1e-2},
        {.kind = Kind::adamw, .momentum = 0.9, .beta2 = 0.999, .epsilon = 1e-8, .max_grad_norm = 100}}) {
    disable_cuda_kernels();
    new_update(rule, placed(start));
    turn_kernels_on(on_cuda_kernels());
    const Tensors got =
        run("dtrain::update", [&] { return update_by(new_update(rule, placed(start)), inputs); });
    const Tensors exact = update_in_double(rule, start, inputs);
    for (size_t i = 0; i < exact.size(); ++i) expect_close(got.at(i), exact[i]);
  }
}

TEST_P(FloatOps, SquaresAreSummedAlikeAtAnySizeAndAlignment) {
  turn_kernels_on(on_cuda_kernels());
  // On a GPU, the last size is large enough to reach the kernel's limit on the number of blocks.
  for (const int64_t size : {1, 7, 4099, on_gpu() ? 2'200'003 : 100'003}) {
    const at::Tensor values = at::randn({size});
    const at::Tensor shifted = placed(at::cat({at::zeros({1}), values})).slice(0, 1);
    const Tensors sums = run("dtrain::add_squares", [&] {
      const Tensors results = {at::full({}, 5.0, device()), at::full({}, 5.0, device())};
      add_squares(placed(values), results[0]);
      add_squares(shifted, results[1]);
      return results;
    });
    for (const at::Tensor& sum : sums) expect_close(sum, values.to(at::kDouble).square().sum() + 5);
    EXPECT_TRUE(!on_cuda_kernels() || sums[0].equal(sums[1]));
  }
}

TEST_P(FloatOps, FixedPointSumsAreExactAndTheirPeakKeepsANan) {
  turn_kernels_on(on_cuda_kernels());
  const at::Tensor values = at::randn({9001}) * 100;
  // The first values become ties at 2 bits, and a tie must round to the even integer.
  values.narrow(0, 0, 4).copy_(at::tensor({0.125F, 0.375F, -0.625F, -2000.0F}));
  const at::Tensor with_nan = values.clone();
  with_nan[4500] = -NAN;
  for (const int64_t bits : {-3, 2, 32}) {
    const Tensors got = run("dtrain::add_fixed_point", [&] {
      const at::Tensor total = placed(at::arange(9001, at::kLong));
      const at::Tensor peak = at::ones({}, device());
      const at::Tensor lane = placed(values);
      add_fixed_point(lane, bits, total, peak);
      Tensors results = {total.clone(), peak.clone(), lane};
      for (const at::Tensor& next : {values / 2, with_nan, values}) {
        add_fixed_point(placed(next), bits, total, peak);
        results.push_back(peak.clone());
      }
      return results;
    });
    EXPECT_TRUE(got[0].equal(at::arange(9001, at::kLong) +
                             (values.to(at::kDouble) * std::exp2(bits)).round().to(at::kLong)));
    EXPECT_EQ(got[1].item<float>(), 2000);
    EXPECT_TRUE(got[2].eq(0).all().item<bool>());
    EXPECT_EQ(got[3].item<float>(), 2000);
    EXPECT_TRUE(got[4].isnan().item<bool>() && got[5].isnan().item<bool>());
  }
}

}  // namespace
}  // namespace dtrain::ops
