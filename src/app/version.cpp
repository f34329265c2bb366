#include <fmt/format.h>
#include <torch/version.h>

#include "commands.hpp"
#include "dtrain/comm/communicator.hpp"
#include "dtrain/device/gpu.hpp"
#include "dtrain/h5/handle.hpp"

namespace dtrain::app {

int version_command(Arguments /*arguments*/) {
  const std::string cuda = gpu::library_versions();
  return print_once(fmt::format("dtrain {}\nLibTorch {}, {}, HDF5 {}, {}\n", DTRAIN_VERSION, TORCH_VERSION,
                                World::library_version(), h5::library_version(),
                                cuda.empty() ? "no CUDA" : cuda + ", " + nccl_version()));
}

}  // namespace dtrain::app
