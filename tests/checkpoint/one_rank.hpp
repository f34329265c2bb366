#pragma once

#include "dtrain/checkpoint/loading.hpp"
#include "dtrain/checkpoint/snapshot.hpp"

namespace dtrain::checkpoint {

inline const mpi::Group& one_rank() {
  static mpi::RankStatus status("");
  static const mpi::Group group = mpi::Group::single_process(status);
  return group;
}

inline void write_checkpoint(const fs::path& path, const CheckpointHeader& header,
                             const NamedTensors& tensors, const ProgressCallback& on_progress) {
  Snapshot snapshot(device::replicated(tensors), 0, 1);
  snapshot.take(snapshot.live());
  snapshot.write(path, header, /*page=*/1, one_rank(), on_progress);
}

}  // namespace dtrain::checkpoint
