#pragma once

#include "dtrain/mpi/group.hpp"
#include "dtrain/tasks/task.hpp"

namespace dtrain::run {

/// Gives the other ranks copies of rank 0's batches, which must be on the host. With `pinned`, the copies are
/// in pinned memory. Collective: all ranks must call it.
void broadcast_batches(std::vector<Batch>& batches, bool pinned, const mpi::Group& group);

}  // namespace dtrain::run
