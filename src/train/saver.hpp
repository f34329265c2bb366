#pragma once

#include <atomic>
#include <optional>

#include "dtrain/checkpoint/snapshot.hpp"
#include "dtrain/run/run.hpp"
#include "train/replica.hpp"

namespace dtrain {

/// Writes a run's checkpoints, on a thread of rank 0.
class Saver {
 public:
  /// `keep` is checkpoint.keep. The references must outlive the saver. Collective.
  Saver(const FolderClaim& folder, const DataSpec& spec, int64_t keep, bool checks_replicas,
        const Replica& replica, const Group& group);

  /// Starts to save the run as it is now, and notes that in `progress`. It waits for a copy in memory, and
  /// for the save before. Collective.
  void save(Progress& progress);
  /// Waits until all is on disk. Collective.
  void finish();
  /// Why this rank must not go on, if a save has failed or the folder is lost. It does not wait.
  std::exception_ptr trouble();
  /// How long the last write took; before the first, a guess.
  [[nodiscard]] double write_seconds() const { return write_seconds_; }

 private:
  const FolderClaim& folder_;
  const DataSpec& spec_;
  int64_t keep_;
  bool checks_replicas_;
  const Replica& replica_;
  const Group& group_;
  std::atomic<double> write_seconds_ = 0;
  std::optional<Snapshot> snapshot_;
};

}  // namespace dtrain
