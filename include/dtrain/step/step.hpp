#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "dtrain/optim/ema.hpp"
#include "dtrain/optim/optimizer.hpp"
#include "dtrain/step/loss_scale.hpp"
#include "dtrain/step/model_state.hpp"
#include "dtrain/step/reducer.hpp"
#include "dtrain/step/scalars.hpp"
#include "dtrain/step/slice_hooks.hpp"
#include "dtrain/tasks/task.hpp"

namespace dtrain::step {

struct StepOptions {
  /// Of all ranks.
  int64_t lanes = 1;
  /// The most that a lane's batch holds, in the batch's unit.
  int64_t batch = 1;
  double dropout = 0;
  std::vector<std::string> frozen;
  OptimConfig optim;
  /// For one step of this run; 0 keeps no moving average.
  double ema_decay = 0;
  /// The least that a slice of the gradients holds. With none, they are not cut.
  std::optional<int64_t> slice_floats;
};

/// What came of one step, over all lanes.
struct Figures {
  double loss_sum = 0;
  double count = 0;
  /// The sums of the task's further scalars.
  std::vector<double> scalars;
  int64_t samples = 0;
  double grad_norm = 0;
  /// False if the step was skipped for not being finite.
  bool applied = true;
  /// Whether it was skipped only because the loss scale was too high for fp16.
  bool overflowed = false;
  double loss_scale = 1;
  /// The lanes whose own loss was not finite.
  std::vector<int64_t> bad_lanes;
  /// For the noise scale: the lanes that counted anything, and the sum of each one's count times the square
  /// of its mean gradient, if that was measured.
  int64_t counting_lanes = 0;
  double lane_squares = 0;
};

/// A model with its optimizer, and the two halves of a training step. Both halves only queue work on the
/// device, on tensors that never move, so a graph can replay them.
class Step final : public Stateful {
 public:
  /// Takes over the task's model, and takes its memory. The task must outlive it.
  Step(Task& task, const StepOptions& options, const device::Device& device, BackwardListener listener);

  /// Adds one lane's gradient and its change to the statistics to the buffer, and fills `lane_report`. The
  /// batch is on the device.
  void forward_backward(const Batch& batch, const LaneScalars& scalars);
  /// Moves the model by the buffer, which holds the sum of all lanes. Fills `figures`, and zeroes the buffer.
  void apply(const UpdateScalars& scalars);

  /// Puts the last lane's report in its slot of the buffer.
  void file_report(int64_t lane) const;
  /// Adds the squares of a part of a lane's own gradient to its slot, for the noise scale.
  void add_noise_sample(int64_t lane, const at::Tensor& gradient) const;
  /// Of a copy of `figures` on the host.
  [[nodiscard]] Figures read_figures(std::span<const float> values) const;

  /// Forward and backward, with no effect but on the buffer. Throws InputError if the model changes its own
  /// weights.
  void dry_run(const Batch& batch, const LaneScalars& scalars);
  /// Runs `work`, which may call `apply`, and then undoes it. It is only for a model that has taken no step.
  void dry_run_updates(const std::function<void()>& work);
  /// Runs `work` with the model's own weights, or with their moving average in their place. What it does to
  /// the buffers is undone.
  void with_weights(bool averaged, const std::function<void()>& work);
  /// Makes the present weights the start of the moving average, if there is one.
  void restart_average();

  [[nodiscard]] NamedTensors state_dict() const override;
  void load_state_dict(const SavedState& saved) override;

  [[nodiscard]] const device::Device& device() const { return device_; }
  [[nodiscard]] const ModelState& model() const { return model_; }
  [[nodiscard]] const ReduceBuffer& buffer() const { return buffer_; }
  [[nodiscard]] const Slices& slices() const { return slices_; }
  [[nodiscard]] const at::Tensor& lane_report() const { return lane_report_; }
  [[nodiscard]] const at::Tensor& figures() const { return figures_; }

 private:
  Loss backpropagate(const Batch& batch, const LaneScalars& scalars);

  Task& task_;
  device::Device device_;
  double dropout_;
  ModelState model_;
  std::optional<Ema> ema_;
  std::unique_ptr<Optimizer> optimizer_;
  std::optional<LossScale> loss_scale_;
  /// The members above that a checkpoint holds. The average comes after the model, from which it may restart.
  std::vector<Stateful*> stateful_ = {&model_, optimizer_.get()};
  ReduceBuffer buffer_;
  Slices slices_;
  SliceHooks hooks_;
  at::Tensor lane_report_;
  at::Tensor figures_;
};

}  // namespace dtrain::step
