#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "dtrain/ops/share.hpp"

/// An optimizer's step over flat fp32 tensors. Every number that changes from step to step is on the device,
/// so an update reads nothing back, and a graph can replay it.
namespace dtrain::ops {

struct UpdateRule {
  enum class Kind : uint8_t { sgd, adam, adamw, lars, lamb };

  Kind kind = Kind::adamw;
  /// SGD's momentum, or Adam's beta1.
  double momentum = 0;
  bool nesterov = false;
  double beta2 = 0;
  double epsilon = 0;
  /// The mean gradient is clipped to this norm. A value of 0 turns clipping off.
  double max_grad_norm = 0;
  /// The trust coefficient of LARS.
  double trust_coefficient = 0;
};

/// Ranges of the flat weights that share a weight decay and a learning rate. Each begins at a multiple of 16.
struct UpdateGroup {
  std::vector<Range> ranges;
  double weight_decay = 0;
  /// The group's learning rate, as a multiple of the scheduled one.
  double lr_factor = 1;
};

/// An exponential moving average of the weights, in which each step counts `decay` times as much as the next.
struct MovingAverage {
  double decay = 0;
  /// This rank's share of the averaged weights, or an undefined tensor if the run keeps no average.
  at::Tensor values;
  /// A scalar: 1 + decay + decay² + ..., with one term for each step so far.
  at::Tensor total_weight;
};

struct UpdateState {
  at::Tensor weights;
  /// This rank's share of the first and second moments. SGD and LARS have no second moment.
  at::Tensor first_moment;
  at::Tensor second_moment;
  /// A scalar that counts the steps that were not skipped.
  at::Tensor steps;
  MovingAverage average;
  std::vector<UpdateGroup> groups;
  /// The ranges of the weight matrices. LARS and LAMB scale each matrix's step by the matrix's norm.
  std::vector<Range> matrices;
  Share share;
};

/// The inputs of one optimizer step. All but `gradient_sum` are scalars on the device.
struct UpdateArguments {
  /// The gradient of the summed loss, of which only this rank's share is read. The update zeroes all of it.
  at::Tensor gradient_sum;
  /// How many terms (such as samples or tokens) the loss sums, to divide the gradient by. 0 counts as 1.
  at::Tensor count;
  at::Tensor lr;
  at::Tensor must_be_finite;
  /// The factor that the loss was scaled by for fp16, or an undefined tensor for a factor of 1.
  at::Tensor loss_scale;
};

/// The results of one optimizer step, as scalars on the device.
struct UpdateOutcome {
  /// The norm of the mean gradient, before clipping.
  at::Tensor grad_norm;
  /// A bool that is false if the step was skipped, because the gradient or `must_be_finite` was not finite.
  at::Tensor applied;
};

class Update {
 public:
  Update(const UpdateRule& rule, UpdateState state);

  /// Clips the mean gradient, and updates this rank's share of the weights and of their moving average.
  UpdateOutcome operator()(const UpdateArguments& arguments);
  [[nodiscard]] const UpdateState& state() const { return state_; }

 private:
  UpdateRule rule_;
  UpdateState state_;
  /// The parameter groups as the CUDA kernel reads them. Undefined if that kernel cannot do this update.
  at::Tensor group_table_;
};

namespace aten {

UpdateOutcome update(const UpdateRule& rule, const UpdateState& state, const UpdateArguments& arguments);

// The first and last parts of `update`, for an optimizer that has a rule of its own.

struct MeanGradient {
  UpdateOutcome outcome;
  /// The summed gradient divided by this number is the mean gradient, clipped.
  at::Tensor divisor;
};
MeanGradient measure_gradient(const UpdateArguments& arguments, double max_grad_norm, const Share& share);
void update_average(const MovingAverage& average, const at::Tensor& weights, const at::Tensor& applied,
                    const Share& share);

}  // namespace aten
}  // namespace dtrain::ops
