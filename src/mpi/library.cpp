#include "library.hpp"

#include <array>

#include "dtrain/core/error.hpp"

namespace dtrain::mpi {

std::unique_lock<std::mutex> lock_mpi() {
  static std::mutex queue;
  static std::mutex mutex;
  // `queue` makes the lock fair: otherwise a polling thread would retake it before a waiting one woke up.
  const std::scoped_lock queued(queue);
  return std::unique_lock(mutex);
}

void check_mpi(int status) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  throw ClusterError("MPI failed: {}. A rank or a link may have gone down.", text.data());
}

bool test_request(MPI_Request& request) {
  const auto lock = lock_mpi();
  int ended = 0;
  check_mpi(MPI_Test(&request, &ended, MPI_STATUS_IGNORE));
  return ended != 0;
}

}  // namespace dtrain::mpi
