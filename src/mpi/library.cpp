#include "library.hpp"

#include <array>

#include "dtrain/core/error.hpp"

namespace dtrain {

std::unique_lock<std::mutex> lock_mpi() {
  static std::mutex queue;
  static std::mutex mutex;
  // Without the queue, a thread that polls would take the lock again before a waiting one had woken.
  const std::scoped_lock turn(queue);
  return std::unique_lock(mutex);
}

void check_mpi(int status) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  throw ClusterError("MPI failed: {}. A rank or a link may have gone down.", text.data());
}

bool has_ended(MPI_Request& request) {
  const auto lock = lock_mpi();
  int ended = 0;
  check_mpi(MPI_Test(&request, &ended, MPI_STATUS_IGNORE));
  return ended != 0;
}

}  // namespace dtrain
