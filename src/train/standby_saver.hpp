#pragma once

#include <mutex>
#include <optional>

#include "dtrain/core/background.hpp"
#include "train/checkpointer.hpp"

namespace dtrain::train {

/// Saves the finished steps if a launcher gives notice of the job's end while a step or a validation is slow
/// or stuck, since KILL may come before it is done. It does so on a thread of each rank that writes
/// checkpoints, at rank 0's call, and only on CPUs.
class StandbySaver {
 public:
  /// The references must outlive this object. Collective: all ranks must call it.
  StandbySaver(Checkpointer& checkpointer, const Replica& replica, const mpi::Group& group);

  /// Runs `work`, which must not use the checkpointer, and may change the model's buffers and, with
  /// `swaps_weights`, its weights, but no other tensor of a checkpoint. If `progress` is saved meanwhile, the
  /// save is recorded in it. Collective.
  void cover(run::Progress& progress, bool swaps_weights, const std::function<void()>& work);

 private:
  double tick();
  /// Whether rank 0 calls for a save now. Once it has, all writers return true, each at its next tick.
  bool is_called();
  void remember_state(bool swaps_weights);

  Checkpointer& checkpointer_;
  const mpi::Group& group_;
  mpi::RankStatus thread_status_{""};
  mpi::Group writers_;
  at::Tensor weights_;
  /// The flat tensors of the buffers, each with its values from before the work.
  std::vector<std::pair<at::Tensor, at::Tensor>> buffers_;
  /// The values that this rank saves, with each buffer's view moved to its earlier values.
  std::vector<at::Tensor> values_;

  std::mutex mutex_;
  /// The progress from before the work, while that runs and has not been saved.
  std::optional<run::Progress> unsaved_;
  /// While the work swaps the weights, `values_` with copies of those.
  std::vector<at::Tensor> unswapped_;
  int64_t ticks_ = 0;
  std::optional<PeriodicThread> thread_;
};

}  // namespace dtrain::train
