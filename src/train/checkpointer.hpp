#pragma once

#include <atomic>

#include "dtrain/checkpoint/snapshot.hpp"
#include "dtrain/run/run.hpp"
#include "train/replica.hpp"

namespace dtrain::train {

/// Writes a run's checkpoints on a background thread: of every rank, or for a small unsharded state of rank
/// 0.
class Checkpointer {
 public:
  /// `keep` is checkpoint.keep. The references must outlive this object. Collective: all ranks must call it.
  Checkpointer(const run::FolderClaim& folder, const DataSpec& spec, int64_t keep, bool checks_replicas,
               const Replica& replica, const mpi::Group& group);

  /// Starts to save the run, and records the save in `progress`. It waits only for the previous save, and for
  /// the tensors to be copied to host memory. Collective.
  void save(run::Progress& progress);
  /// Does the same from another thread, without comparing the ranks' weights. `values` stand for `live()`,
  /// and `writers` is that thread's `group_of_writers`. It leaves an error for `pending_error`. Collective.
  void save_from(run::Progress& progress, std::span<const at::Tensor> values, const mpi::Group& writers);
  void record_save(run::Progress& progress) const { progress.record_save(keep_); }
  /// Waits until the last checkpoint is on disk. Collective.
  void finish();
  /// After an error of this rank alone: waits for the write in progress, and returns whether it has ended. It
  /// gives up if this rank's part is done, and the others, which may be dead, do not end theirs soon after.
  [[nodiscard]] bool wait_unless_abandoned() const;
  /// Returns an error if a save has failed or another job has taken the run's folder. It does not wait.
  std::exception_ptr pending_error();

  [[nodiscard]] bool is_writer() const { return group_.rank() < writers_; }
  /// Returns the ranks that write, as a group for another thread, whose status is `status`. Collective.
  [[nodiscard]] mpi::Group group_of_writers(mpi::RankStatus& status) const;
  /// Views of the values that this rank saves.
  [[nodiscard]] const std::vector<at::Tensor>& live() const { return snapshot_->live(); }

  /// Returns how long the last write took, or a guess before the first write.
  [[nodiscard]] double write_seconds() const { return write_seconds_; }
  /// Returns how long the last save took: the pause in training, and the write.
  [[nodiscard]] double save_seconds() const { return stall_seconds_ + write_seconds_; }

 private:
  /// Starts the write on all of `ranks`, or on none. Collective.
  void start_write(const run::Progress& progress, std::span<const at::Tensor> values, const mpi::Group& ranks,
                   const Stopwatch& since_stall);
  void wait_for_write(mpi::RankStatus& status);
  void write(const checkpoint::CheckpointHeader& header, const checkpoint::Retention& retention,
             Stopwatch since_stall);

  const run::FolderClaim& folder_;
  const DataSpec& spec_;
  int64_t keep_;
  bool checks_replicas_;
  const Replica& replica_;
  const mpi::Group& group_;
  int writers_;
  /// The bytes that no two ranks may both write to: a page of memory, which NFS writes back whole.
  int64_t page_;
  /// The status and the group of the thread that writes.
  mpi::RankStatus thread_status_{""};
  mpi::Group thread_group_;
  std::atomic<double> write_seconds_ = 0;
  std::atomic<double> stall_seconds_ = 0;
  std::unique_ptr<checkpoint::Snapshot> snapshot_;
  /// The write in progress. It is the last member, so that the destructor waits for it first.
  std::future<void> writing_;
};

}  // namespace dtrain::train
