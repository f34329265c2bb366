#pragma once

#include "dtrain/step/batch_runner.hpp"
#include "dtrain/step/executor.hpp"
#include "dtrain/step/sync_norm.hpp"
#include "dtrain/telemetry/phases.hpp"
#include "dtrain/train/train.hpp"
#include "train/data_loader.hpp"

namespace dtrain::train {

struct StepResult : step::StepMetrics {
  /// The lanes and samples that this rank had in the step.
  sampling::StepPlan plan;
  /// Whether the step measured the gradient noise scale.
  bool measured_noise = false;
};

/// This rank's copy of the model and optimizer, like a DDP module. The replicas of all ranks stay equal.
class Replica {
 public:
  /// Moves the task's model to the device, and allocates all its state. The task, the communicator, the group
  /// and `fixed_point_bits` (which is `Progress::fixed_point_bits`) must outlive the replica.
  Replica(Task& task, const ReplicaOptions& options, const device::Device& device,
          comm::Communicator& communicator, const mpi::Group& group, int64_t& fixed_point_bits);
  /// Gives all ranks rank 0's weights. A new run needs this because only rank 0 reads model.init, and one
  /// seed may give other bits on another kind of CPU. Collective: all ranks must call it.
  void broadcast_initial_weights();

  /// Runs forward and backward for each of this rank's lanes, and starts to all-reduce the gradients during
  /// the last. Collective: it returns when all ranks are done, and throws on all if one has failed.
  void run_lanes(const StepInput& input, bool measure_noise, telemetry::PhaseClock& clock);
  /// The host's time in synchronised BatchNorm's all-reduces during the last `run_lanes`.
  [[nodiscard]] double sync_norm_seconds() const { return norm_seconds_; }
  /// Completes the all-reduce of the gradients, and of the lanes' losses and counts. Collective.
  void reduce();
  /// Under optim.shard, this also starts to gather the other ranks' shares of the new weights. The next
  /// forward pass waits for each slice of them only when it gets there. Collective.
  void update(double lr);

  /// Returns the results of the steps since the last call. It waits for the device, and reads from it.
  std::vector<StepResult> take_results();

  /// Runs forward and backward on a batch, with no effect on the run.
  void dry_run(const Batch& batch);
  void dry_run(const Batch& batch, const std::string& precision);
  /// Finds out how the model uses its parameters and buffers, as `Step::probe_model` does.
  void probe_model(std::span<const Batch> batches, std::optional<std::set<std::string>>& summed);

  /// Runs the collective `work` with the model's weights, or with their moving average, and then restores the
  /// model's buffers. If `work` runs out of memory, it is run again with the CUDA graphs freed.
  void with_weights(bool averaged, const std::function<void()>& work) {
    communicator_.wait();
    retry_without_graphs([&] { step_.with_weights(averaged, work); });
  }
  /// Returns a checksum of the weights and the BatchNorm statistics. It reads from the device.
  [[nodiscard]] int64_t checksum() const;

  /// Returns views of all the tensors that a checkpoint holds, named by their paths in it.
  [[nodiscard]] device::StateDict state_dict() const { return step_.state_dict(); }
  [[nodiscard]] const step::ModelState& model() const { return step_.model(); }
  [[nodiscard]] const optim::Optimizer& optimizer() const { return step_.optimizer(); }
  /// Collective.
  void load(const fs::path& checkpoint, const std::string& saved_optimizer);

  [[nodiscard]] Task& task() const { return task_; }
  [[nodiscard]] const device::Device& device() const { return step_.device(); }
  [[nodiscard]] step::Executor& executor() { return executor_; }

 private:
  /// A step whose outputs are still on the device.
  struct UnreadStep {
    sampling::StepPlan plan;
    bool measured_noise = false;
    at::Tensor outputs;
  };

  /// The lane that is running.
  struct Lane {
    int64_t number = 0;
    /// Whether the all-reduce of each gradient slice starts during this lane's backward pass.
    bool sends = false;
    /// On a step that measures the noise, the gradients of the lanes before it, if the buffer has any.
    at::Tensor earlier;
    /// The all-reduce has started for the gradients from this index to the end.
    int64_t sent_from = 0;
  };

  /// If the collective `work` runs out of memory, all ranks free their CUDA graphs and run it again.
  void retry_without_graphs(const std::function<void()>& work);
  void try_lanes(const StepInput& input, telemetry::PhaseClock& clock);
  void run_local_lanes(const StepInput& input);
  void run_lane(const Batch& batch, int64_t number, bool first, bool last);
  /// Runs `work`, which may wait for the weights' all-gather or move its data, and counts its time as that's.
  void gather(const std::function<void()>& work);
  void record_gathering(telemetry::PhaseClock& clock) const;
  void on_slice(Range slice);
  void sample_noise(Range part) const;

  Task& task_;
  const mpi::Group& group_;
  comm::Communicator& communicator_;
  step::BatchRunner runner_;
  RandomKey dropout_key_;
  bool is_exact_;
  step::Step step_;
  std::optional<step::SyncNorm> sync_norm_;
  std::unique_ptr<step::GradientReducer> reducer_;
  step::Executor executor_;

  /// Whether the reduce buffer holds zeros, as it does after an update but not after a dry run or a retry.
  bool buffer_is_clear_ = true;
  Lane lane_;
  double norm_seconds_ = 0;
  double gathering_seconds_ = 0;
  UnreadStep current_;
  std::vector<UnreadStep> unread_;
};

}  // namespace dtrain::train
