#pragma once

#include <mpi.h>

#include <mutex>

namespace dtrain {

/// Held during every call into MPI, which then needs no thread safety of its own. No call made under it
/// waits for another rank, so the heartbeat always gets its turn.
[[nodiscard]] std::unique_lock<std::mutex> lock_mpi();

/// Throws ClusterError for the status of a failed call.
void check_mpi(int status);

/// Whether the request has ended. It takes the lock.
bool has_ended(MPI_Request& request);

}  // namespace dtrain
