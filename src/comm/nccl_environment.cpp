#include "dtrain/comm/nccl_environment.hpp"

#include <fmt/format.h>

#include <cstdlib>

#include "comm/nccl_log.hpp"
#include "dtrain/mpi/launch.hpp"

namespace dtrain::comm {

void set_nccl_environment(bool share_gpus) {
  NcclLog::get();
  // Make NCCL allocate its buffers now, not at first use, after the largest batch has been found to fit.
  setenv("NCCL_RUNTIME_CONNECT", "0", /*overwrite=*/0);
  // NCCL refuses two ranks on one GPU, unless each seems to be on a host of its own.
  if (share_gpus) {
    setenv("NCCL_HOSTID",
           fmt::format("dtrain-rank-{}", mpi::LaunchEnvironment::of_this_process().task()).c_str(), 1);
  }
}

}  // namespace dtrain::comm
