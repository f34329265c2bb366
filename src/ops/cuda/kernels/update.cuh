// The optimizer step takes two kernels. The first sums the gradient's squares for each block. In the second,
// every block adds those up in the same order, so all agree on the gradient's norm, which clipping needs.
// Each block then updates its own weights.
#pragma once

#include <cmath>

#include "reduce.cuh"

namespace dtrain::ops::cuda_kernels {

constexpr int kSquareBlocks = 512;

/// The slots in `scratch` where the first kernel copies scalars that the second overwrites or may zero.
enum Snapshot : uint16_t { kSteps = kSquareBlocks, kTotalWeight, kDenominator, kMustBeFinite, kSnapshotEnd };
static_assert(kSnapshotEnd <= kSquaresScratch);

static int square_blocks(int64_t size) {
  return static_cast<int>(at_most(divide_up(size, int64_t{kThreads} * 16), kSquareBlocks));
}

DTRAIN_DEVICE Pack<4> load_four(const float* values, int64_t at) {
  const float4 four = *reinterpret_cast<const float4*>(values + at);
  return {{four.x, four.y, four.z, four.w}};
}

DTRAIN_DEVICE void store_four(float* values, int64_t at, const Pack<4>& pack) {
  *reinterpret_cast<float4*>(values + at) = {pack[0], pack[1], pack[2], pack[3]};
}

DTRAIN_DEVICE void add_four_squares(Pack<4>& sums, const Pack<4>& four) {
#pragma unroll
  for (int i = 0; i < 4; ++i) sums[i] += four[i] * four[i];
}

DTRAIN_DEVICE void write_block_squares(const float* values, int64_t size, float* scratch) {
  const int64_t step = grid_blocks() * kThreads * 4;
  int64_t at = index_in_grid() * 4;
  Pack<4> sums{};
  if (reinterpret_cast<uintptr_t>(values) % kAlignment == 0) {
#pragma unroll 4
    for (; at + 4 <= size; at += step) add_four_squares(sums, load_four(values, at));
  }
  for (; at < size; at += step) {
    Pack<4> four;
#pragma unroll
    for (int i = 0; i < 4; ++i) four[i] = at + i < size ? values[at + i] : 0;
    add_four_squares(sums, four);
  }
  const Pack<1> total =
      across_lanes<Sum>(Pack<1>{{(sums[0] + sums[1]) + (sums[2] + sums[3])}}, kThreads, shared_floats());
  if (thread_index() == 0) scratch[block_index()] = total[0];
}

/// Adds up the blocks' sums of squares. Exactly one whole warp of the block must call it.
DTRAIN_DEVICE float total_squares(const float* scratch, int blocks) {
  float sum = 0;
#pragma unroll
  for (int i = 0; i < kSquareBlocks; i += kWarp) {
    sum += i + thread_index() < blocks ? scratch[i + thread_index()] : 0;
  }
  return across_warp<Sum>(sum);
}

struct SquaresPlan {
  Squares arguments;
  int blocks;
};

static __global__ void __launch_bounds__(kThreads) squares_kernel(const Squares a) {
  write_block_squares(a.values, a.size, a.scratch);
}

static __global__ void __launch_bounds__(kWarp) add_squares_kernel(const SquaresPlan plan) {
  const float total = total_squares(plan.arguments.scratch, plan.blocks);
  if (thread_index() == 0) *plan.arguments.total += total;
}

static void add_squares(const Squares& a, Stream stream) {
  const int blocks = square_blocks(a.size);
  launch(squares_kernel, blocks, kThreads, kSharedPerValue, stream, a);
  launch(add_squares_kernel, 1, kWarp, 0, stream, SquaresPlan{a, blocks});
}

/// A moment's decay β, with 1 − β and ln β, computed in double because 1 − β loses digits in float.
struct Beta {
  float value;
  float complement;
  float logarithm;
};

static Beta beta_of(double beta) {
  return {static_cast<float>(beta), static_cast<float>(1 - beta), static_cast<float>(std::log(beta))};
}

struct UpdatePlan {
  Update arguments;
  int square_blocks;
  Beta first;
  Beta second;
};

static __global__ void __launch_bounds__(kThreads) gradient_squares_kernel(const Update a) {
  if (a.squares == nullptr) write_block_squares(a.gradient, a.size, a.scratch);
  if (index_in_grid() != 0) return;
  if (a.squares != nullptr) a.scratch[0] = *a.squares;
  a.scratch[kSteps] = *a.steps;
  a.scratch[kTotalWeight] = a.total_weight == nullptr ? 0 : *a.total_weight;
  a.scratch[kDenominator] = *a.denominator;
  a.scratch[kMustBeFinite] = *a.must_be_finite;
}

/// The scalars of an optimizer step, which one thread of each block computes for the others.
struct StepFactors {
  float applied;
  float lr;
  float gradient;
  /// Adam's bias corrections: `first` is 1 / (1 − β1^t), and `second` is 1 / sqrt(1 − β2^t).
  float first;
  float second;
  float average;
};

/// Computes the step's factors. Block 0 also writes the norm, the step count and the other scalar outputs.
DTRAIN_DEVICE StepFactors step_factors(const UpdatePlan& plan, float squares) {
  const Update& a = plan.arguments;
  // A batch with no loss terms has a gradient of 0, and takes an ordinary step with a denominator of 1.
  const float count = a.scratch[kDenominator] == 0 ? 1 : a.scratch[kDenominator];
  const float denominator = a.loss_scale == nullptr ? count : count * *a.loss_scale;
  const float norm = sqrtf(squares) / denominator;
  const bool applied = fabsf(norm + a.scratch[kMustBeFinite]) < INFINITY;
  const float steps = a.scratch[kSteps] + 1;
  const float total_weight = (a.scratch[kTotalWeight] * a.average_decay) + 1;
  if (block_index() == 0) {
    *a.norm = norm;
    *a.applied = applied;
    if (applied) *a.steps = steps;
    if (applied && a.total_weight != nullptr) *a.total_weight = total_weight;
  }
  const float excess = a.max_grad_norm > 0 ? fmaxf((norm + 1e-6F) / a.max_grad_norm, 1) : 1;
  return {applied ? 1.0F : 0.0F,
          *a.lr,
          1 / (denominator * excess),
          -1 / expm1f(steps * plan.first.logarithm),
          rsqrtf(-expm1f(steps * plan.second.logarithm)),
          1 / total_weight};
}

DTRAIN_DEVICE void sgd_step(const UpdatePlan& plan, float lr, float grad, float& weight, float& momentum) {
  momentum = (plan.first.value * momentum) + grad;
  weight -= lr * (plan.arguments.nesterov ? grad + (plan.first.value * momentum) : momentum);
}

DTRAIN_DEVICE void adam_step(const UpdatePlan& plan, const StepFactors& factors, float lr, float grad,
                             float& weight, float& first, float& second) {
  first = (plan.first.value * first) + (plan.first.complement * grad);
  second = (plan.second.value * second) + (plan.second.complement * grad * grad);
  weight -= lr * factors.first * first / ((sqrtf(second) * factors.second) + plan.arguments.epsilon);
}

/// Interpolates from `average` towards `value`. As in torch.lerp, a share of 1 gives exactly `value`.
DTRAIN_DEVICE float averaged(float average, float value, float share_of_value) {
  const float difference = value - average;
  return share_of_value < 0.5F ? average + (share_of_value * difference)
                               : value - ((1 - share_of_value) * difference);
}

DTRAIN_DEVICE void step_four(const UpdatePlan& plan, const StepFactors& factors, int64_t at) {
  const Update& a = plan.arguments;
  const bool adam = a.rule != Rule::sgd;
  const bool has_first = adam || plan.first.value != 0;
  const Group group = a.groups[at / kGroupFloats];
  const Pack<4> grad = load_four(a.gradient, at);
  Pack<4> weights = load_four(a.weights, at);
  Pack<4> first = has_first ? load_four(a.first_moment, at) : Pack<4>{};
  Pack<4> second = adam ? load_four(a.second_moment, at) : Pack<4>{};
  Pack<4> average = a.total_weight != nullptr ? load_four(a.average, at) : Pack<4>{};
  const float lr = factors.lr * group.lr_factor;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const float decay = group.weight_decay * weights[i];
    const float mean = (grad[i] * factors.gradient) + (a.rule == Rule::adamw ? 0 : decay);
    if (a.rule == Rule::adamw) weights[i] -= lr * decay;
    if (adam) {
      adam_step(plan, factors, lr, mean, weights[i], first[i], second[i]);
    } else {
      sgd_step(plan, lr, mean, weights[i], first[i]);
    }
    average[i] = averaged(average[i], weights[i], factors.average);
  }
  store_four(a.weights, at, weights);
  if (has_first) store_four(a.first_moment, at, first);
  if (adam) store_four(a.second_moment, at, second);
  if (a.total_weight != nullptr) store_four(a.average, at, average);
}

static __global__ void __launch_bounds__(kThreads) update_kernel(const UpdatePlan plan) {
  const Update& a = plan.arguments;
  auto* shared = reinterpret_cast<StepFactors*>(shared_memory);
  if (thread_index() < kWarp) {
    const float squares = total_squares(a.scratch, plan.square_blocks);
    if (thread_index() == 0) *shared = step_factors(plan, squares);
  }
  __syncthreads();
  const StepFactors factors = *shared;
  for (int64_t at = index_in_grid() * 4; at < a.size; at += grid_blocks() * kThreads * 4) {
    if (factors.applied != 0) step_four(plan, factors, at);
    store_four(a.gradient, at, {});
  }
}

static void update(const Update& a, Stream stream) {
  const UpdatePlan plan{a, a.squares == nullptr ? square_blocks(a.size) : 1, beta_of(a.beta1),
                        beta_of(a.beta2)};
  if (!a.continues) launch(gradient_squares_kernel, plan.square_blocks, kThreads, kSharedPerValue, stream, a);
  launch(update_kernel, at_most(divide_up(a.size, int64_t{kThreads} * 8), 4096), kThreads,
         sizeof(StepFactors) / sizeof(float), stream, plan);
}

}  // namespace dtrain::ops::cuda_kernels
