#include <torch/version.h>

#include "commands.hpp"
#include "dtrain/comm/communicator.hpp"
#include "dtrain/device/gpu.hpp"
#include "dtrain/h5/handle.hpp"

namespace dtrain::app {

std::string version_text() {
  const std::string cuda = device::gpu::library_versions();
  return fmt::format("dtrain {}, LibTorch {}, {}, HDF5 {}, {}", DTRAIN_VERSION, TORCH_VERSION,
                     mpi::World::library_version(), h5::library_version(),
                     cuda.empty() ? "no CUDA" : cuda + ", " + comm::nccl_version());
}

int version_command(Arguments /*arguments*/) {
  std::string text = version_text();
  return print_once(text.replace(text.find(", "), 2, "\n") + "\n");
}

}  // namespace dtrain::app
