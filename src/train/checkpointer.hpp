#pragma once

#include <atomic>

#include "dtrain/checkpoint/checkpoint.hpp"
#include "dtrain/run/run.hpp"
#include "train/replica.hpp"

namespace dtrain::train {

/// Writes a run's checkpoints on a background thread of rank 0.
class Checkpointer {
 public:
  /// `keep` is checkpoint.keep. The references must outlive this object. Collective: all ranks must call it.
  Checkpointer(const run::FolderClaim& folder, const DataSpec& spec, int64_t keep, bool checks_replicas,
               const Replica& replica, const mpi::Group& group);

  /// Starts to save the run, and records the save in `progress`. It waits only for the previous save, and for
  /// the tensors to be copied to host memory. Collective.
  void save(run::Progress& progress);
  /// Does the same on rank 0 alone, from `state`, without comparing the ranks' weights. It does not throw,
  /// but leaves an error for `pending_error`.
  void save_alone(run::Progress& progress, const NamedTensors& state);
  void record_save(run::Progress& progress) const { progress.record_save(keep_); }
  /// Waits until the last checkpoint is on disk. Collective.
  void finish();
  /// Returns an error if a save has failed or another job has taken the run's folder. It does not wait.
  std::exception_ptr pending_error();
  /// Returns how long the last write took, or a guess before the first write.
  [[nodiscard]] double write_seconds() const { return write_seconds_; }
  /// Returns how long the last save took: the pause in training, and the write.
  [[nodiscard]] double save_seconds() const { return stall_seconds_ + write_seconds_; }

 private:
  void start_write(const run::Progress& progress, const NamedTensors& state, const Stopwatch& since_stall);
  void write(const checkpoint::CheckpointHeader& header, const checkpoint::Retention& retention,
             Stopwatch since_stall);

  const run::FolderClaim& folder_;
  const DataSpec& spec_;
  int64_t keep_;
  bool checks_replicas_;
  const Replica& replica_;
  const mpi::Group& group_;
  std::atomic<double> write_seconds_ = 0;
  std::atomic<double> stall_seconds_ = 0;
  /// On rank 0, the tensors to save, and the copy of them on the host that is written while training goes on.
  NamedTensors live_;
  NamedTensors copy_;
  /// The write in progress. It is the last member, so that the destructor waits for it first.
  std::future<void> writing_;
};

}  // namespace dtrain::train
