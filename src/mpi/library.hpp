#pragma once

#include <mpi.h>

#include <mutex>

namespace dtrain::mpi {

/// Takes the lock that every MPI call must hold, so MPI_THREAD_SERIALIZED is enough. No call under this lock
/// may wait for another rank, or it would block the heartbeat thread.
[[nodiscard]] std::unique_lock<std::mutex> lock_mpi();

/// Throws ClusterError unless `status` is MPI_SUCCESS.
void check_mpi(int status);

/// Calls MPI_Test under the MPI lock, and returns whether the request has completed.
bool test_request(MPI_Request& request);

}  // namespace dtrain::mpi
