#pragma once

namespace dtrain::comm {

/// Sets the environment variables that NCCL reads. Call it before MPI or any thread starts, because `setenv`
/// may move the environment while another thread reads it.
void set_nccl_environment(bool share_gpus);

}  // namespace dtrain::comm
