#pragma once

#include "dtrain/checkpoint/checkpoint.hpp"
#include "dtrain/device/stateful.hpp"
#include "dtrain/mpi/group.hpp"

namespace dtrain::checkpoint {

/// This rank's part of a run's state, copied to host memory, so that it can be written while training goes
/// on. Each value is in the snapshot of one rank: its owner, or for a tensor that all ranks have, a rank by
/// turns.
class Snapshot {
 public:
  /// How many of `ranks` ranks take part in a save. A small state that all ranks have is left to rank 0.
  static int count_writers(const device::StateDict& state, int ranks);

  /// Allocates and touches the copy, so that a lack of memory shows at once and no save page-faults.
  Snapshot(const device::StateDict& state, int rank, int writers);

  /// Views of the live values that this rank saves.
  [[nodiscard]] const std::vector<at::Tensor>& live() const { return live_; }
  /// Copies `values`, which are `live()` or tensors of the same shapes.
  void take(std::span<const at::Tensor> values);
  /// The bytes of all ranks' snapshots together.
  [[nodiscard]] int64_t total_bytes() const;

  /// Writes the file atomically. Rank 0 lays it out, each rank writes its own values, and no two ranks write
  /// the same `page` of bytes. Rank 0's last call of `on_progress` comes just before the file appears, and
  /// may throw to prevent that. Only rank 0's `header` counts. Collective: it throws SharedError on all
  /// ranks.
  void write(const fs::path& path, const CheckpointHeader& header, int64_t page, const mpi::Group& group,
             const ProgressCallback& on_progress) const;

 private:
  class Writing;

  /// As in `device::StateTensor`, but every tensor has owners, and `pieces` are the copies.
  device::StateDict tensors_;
  std::vector<at::Tensor> live_;
};

}  // namespace dtrain::checkpoint
