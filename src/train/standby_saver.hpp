#pragma once

#include <mutex>
#include <optional>

#include "dtrain/core/background.hpp"
#include "train/checkpointer.hpp"

namespace dtrain::train {

/// Saves the finished steps if a launcher gives notice of the job's end while a step or a validation is slow
/// or stuck, since KILL may come before it is done. Rank 0 does so alone, on a thread, and only on a CPU.
class StandbySaver {
 public:
  /// The references must outlive this object.
  StandbySaver(Checkpointer& checkpointer, const Replica& replica, const mpi::Group& group);

  /// Runs `work`, which must not use the checkpointer, and may change the model's buffers and, with
  /// `swaps_weights`, its weights, but no other tensor of a checkpoint. If `progress` is saved meanwhile, the
  /// save is recorded in it.
  void cover(run::Progress& progress, bool swaps_weights, const std::function<void()>& work);

 private:
  double tick();
  /// The tensors of a checkpoint, as they were before the work.
  [[nodiscard]] NamedTensors state_before() const;

  Checkpointer& checkpointer_;
  NamedTensors state_;
  /// The flat tensors that the work may change, each with its values from before. The weights come last.
  std::vector<std::pair<at::Tensor, at::Tensor>> earlier_;

  std::mutex mutex_;
  /// The progress from before the work, while that runs and has not been saved.
  std::optional<run::Progress> unsaved_;
  int64_t ticks_ = 0;
  std::optional<PeriodicThread> thread_;
};

}  // namespace dtrain::train
