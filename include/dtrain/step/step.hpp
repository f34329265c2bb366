#pragma once

#include "dtrain/optim/ema.hpp"
#include "dtrain/optim/optimizer.hpp"
#include "dtrain/step/inputs.hpp"
#include "dtrain/step/loss_scale.hpp"
#include "dtrain/step/model_state.hpp"
#include "dtrain/step/reducer.hpp"
#include "dtrain/step/slice_hooks.hpp"
#include "dtrain/step/weight_gate.hpp"
#include "dtrain/tasks/task.hpp"

namespace dtrain::step {

struct StepOptions {
  /// The number of lanes on all ranks together.
  int64_t lanes = 1;
  /// The capacity of a lane's batch, as `BatchConfig::budget` gives it.
  int64_t batch = 1;
  double dropout = 0;
  std::vector<std::string> frozen;
  optim::OptimConfig optim;
  /// For the optimizer: the model's embedding tables and output layers.
  std::vector<at::Tensor> outer_weights;
  /// The decay of the weights' moving average in one step of this run; 0 turns the average off.
  double ema_decay = 0;
  Distribution distribution;
  /// Whether the model reads its weights only through ATen's operators and dtrain's, as `WeightGate` needs.
  bool announces_reads = true;
};

/// The results of one step, over all lanes.
struct StepMetrics {
  double loss_sum = 0;
  double count = 0;
  /// The sums of the extra scalars that the task's loss returns.
  std::vector<double> scalars;
  int64_t samples = 0;
  double grad_norm = 0;
  /// False if the step was skipped because its loss or gradient was not finite.
  bool applied = true;
  /// Whether the step was skipped only because the loss scale was too high for fp16.
  bool overflowed = false;
  double loss_scale = 1;
  /// The lanes whose own loss was not finite.
  std::vector<int64_t> bad_lanes;
  /// For the gradient noise scale: the number of lanes with a nonzero count, and, on a step that measures it,
  /// the sum over those lanes of count × squared norm of the lane's mean gradient.
  int64_t counting_lanes = 0;
  double lane_squares = 0;
};

/// A model with its optimizer, and the two halves of a training step. Both halves only queue work on the
/// device, on tensors that never move, so a graph can replay them.
class Step final : public device::Stateful {
 public:
  /// Moves the task's model to the device, and allocates all its state. The task must outlive this object.
  Step(Task& task, const StepOptions& options, const device::Device& device, ForwardListener forward,
       BackwardListener backward);

  /// Adds one lane's gradient, and its change of the BatchNorm statistics, to the reduce buffer. The lane's
  /// loss and counts go in `lane_report`. The batch is on the device.
  void forward_backward(const Batch& batch, const LaneScalars& scalars);
  /// Updates the model from the sum of all lanes in the reduce buffer, zeroes that, and fills `outputs`.
  /// Under optim.shard, it updates only this rank's share of the weights, which the caller must then gather.
  void apply(const UpdateScalars& scalars);

  /// Copies `lane_report` to the lane's slot in the reduce buffer.
  void store_report(int64_t lane) const;
  /// Adds the squared norm of part of a lane's own gradient to the lane's slot, for the noise scale.
  void add_noise_sample(int64_t lane, const at::Tensor& gradient) const;
  /// Decodes a host copy of `outputs`.
  [[nodiscard]] StepMetrics decode_outputs(std::span<const float> values) const;

  /// Runs a user's model forward to find the buffers that it adds to, which then get the sum of all lanes. If
  /// `summed` names them already, it stays as it is. Call it once, before the first step. Throws InputError
  /// for a buffer whose lanes cannot be combined.
  void probe_model(std::span<const Batch> batches, const LaneScalars& scalars,
                   std::optional<std::set<std::string>>& summed);
  /// For a user's model whose forward may vary, a flag for each trained parameter, which a lane sets if its
  /// loss depends on that. The caller clears them, and unites those of all ranks. `apply` skips the others.
  [[nodiscard]] std::span<int64_t> used_parameters() { return use_varies_ ? used_ : std::span<int64_t>(); }
  /// Runs forward and backward only into the reduce buffer. Throws InputError if forward changes a weight.
  void dry_run(const Batch& batch, const LaneScalars& scalars);
  /// Runs `work`, which may call `apply`, and then undoes it. The model must not have taken a step yet.
  void dry_run_updates(const std::function<void()>& work);
  /// Runs `work` with the model's weights, or with their moving average, and then restores its buffers.
  void with_weights(bool averaged, const std::function<void()>& work);
  /// Runs `work`, in which passes use another value of run.precision.
  void with_precision(const std::string& precision, const std::function<void()>& work);
  /// Makes the present weights the start of the moving average, if there is one.
  void restart_average();

  [[nodiscard]] device::StateDict state_dict() const override;
  void load_state_dict(const device::SavedState& saved) override;

  [[nodiscard]] const device::Device& device() const { return device_; }
  [[nodiscard]] const ModelState& model() const { return model_; }
  [[nodiscard]] const optim::Optimizer& optimizer() const { return *optimizer_; }
  [[nodiscard]] const ReduceBuffer& buffer() const { return buffer_; }
  [[nodiscard]] const at::Tensor& lane_report() const { return lane_report_; }
  [[nodiscard]] const at::Tensor& outputs() const { return outputs_; }

 private:
  Loss backpropagate(const Batch& batch, const LaneScalars& scalars);

  Task& task_;
  device::Device device_;
  double dropout_;
  ModelState model_;
  std::optional<optim::Ema> ema_;
  std::unique_ptr<optim::Optimizer> optimizer_;
  std::optional<LossScale> loss_scale_;
  /// The members that a checkpoint holds. The EMA loads after the model, from which it may restart.
  std::vector<device::Stateful*> stateful_ = {&model_, optimizer_.get()};
  ReduceBuffer buffer_;
  WeightGate gate_;
  SliceHooks hooks_;
  /// After `probe_model`, for each trained parameter: whether it is used, and the tensors that its update
  /// changes.
  std::vector<int64_t> used_;
  std::vector<std::vector<at::Tensor>> updated_;
  bool use_varies_ = false;
  at::Tensor lane_report_;
  at::Tensor outputs_;
};

}  // namespace dtrain::step
