#pragma once

#include <memory>
#include <vector>

#include "dtrain/step/batch_runner.hpp"
#include "dtrain/step/executor.hpp"
#include "dtrain/step/sync_norm.hpp"
#include "dtrain/telemetry/phases.hpp"
#include "dtrain/train/train.hpp"
#include "train/data_loader.hpp"

namespace dtrain {

struct StepResult : step::Figures {
  /// This rank's part in it.
  StepPlan plan;
  /// Whether it has a sample of the noise scale.
  bool measured = false;
};

/// This rank's copy of the model and the optimizer, and what the ranks do together in a step. All replicas
/// stay equal.
class Replica {
 public:
  /// Takes over the task's model, and takes its memory. The task, the communicator, the group and
  /// `fixed_point_bits`, which is `Progress::fixed_point_bits`, must outlive it.
  Replica(Task& task, const ReplicaOptions& options, const device::Device& device, Communicator& communicator,
          const Group& group, int64_t& fixed_point_bits);
  /// For a new run: the same seed may give other bits on another kind of CPU, and rank 0 alone reads
  /// model.init. Collective.
  void take_first_weights_from_root();

  /// Forward and backward for each of this rank's lanes; gradients set off during the last. Collective: it
  /// ends when all ranks have, and if one failed, it throws on all.
  void run_lanes(const StepInput& input, bool measure_noise, PhaseClock& clock);
  /// What the host gave to synchronised BatchNorm's sums in the last of those.
  [[nodiscard]] double norm_seconds() const { return norm_seconds_; }
  /// Ends the sum of the gradients, and of all else that lanes report. Collective.
  void reduce() { reducer_->reduce(); }
  void update(double lr);

  /// The results of the steps since the last call. It waits for the device, and reads from it.
  std::vector<StepResult> take_results();

  /// Forward and backward on a batch, with no effect on the run.
  void dry_run(const Batch& batch);
  /// Runs `work` with the model's own weights, or with their moving average in their place. What it does to
  /// the buffers is undone. `work` is collective, and is run again if it needs the memory of the graphs.
  void with_weights(bool averaged, const std::function<void()>& work);
  /// Of the weights and the statistics. It reads from the device.
  [[nodiscard]] int64_t checksum() const;

  /// Views of all that a checkpoint holds, by their paths in it.
  [[nodiscard]] NamedTensors state() const { return step_.state_dict(); }
  void load(const fs::path& checkpoint, const std::string& saved_optimizer);

  [[nodiscard]] Task& task() const { return task_; }
  [[nodiscard]] const device::Device& device() const { return step_.device(); }
  [[nodiscard]] Communicator& communicator() const { return communicator_; }
  [[nodiscard]] step::Executor& executor() { return executor_; }

 private:
  struct Unread {
    StepPlan plan;
    bool measured = false;
    at::Tensor figures;
  };

  /// The lane that is running.
  struct Lane {
    int64_t number = 0;
    /// Whether its slices set off during backward.
    bool sends = false;
    /// On a step that measures the noise, the gradients of the lanes before it, if there were any.
    at::Tensor earlier;
    /// The gradients from here on have set off.
    int64_t sent_from = 0;
  };

  /// If collective `work` runs out of memory while there are graphs, all ranks give those up and run it
  /// again.
  void with_room_of_graphs(const std::function<void()>& work);
  void try_lanes(const StepInput& input, PhaseClock& clock);
  void run_own_lanes(const StepInput& input);
  void run_lane(const Batch& batch, int64_t number, bool first, bool last);
  void on_slice(Range slice);
  void sample_noise(Range part) const;

  Task& task_;
  const Group& group_;
  Communicator& communicator_;
  BatchRunner runner_;
  RandomKey dropout_key_;
  step::Step step_;
  std::optional<step::SyncNorm> norms_;
  std::unique_ptr<step::GradientReducer> reducer_;
  step::Executor executor_;

  /// An update leaves zeros there, but a dry run or a step that is run again does not.
  bool buffer_is_clear_ = true;
  Lane lane_;
  double norm_seconds_ = 0;
  Unread present_;
  std::vector<Unread> unread_;
};

}  // namespace dtrain
