#include <c10/cuda/CUDAFunctions.h>
#include <cuda_runtime_api.h>
#include <cudnn.h>

#include "dtrain/core/error.hpp"
#include "dtrain/core/random.hpp"
#include "dtrain/device/gpu.hpp"

namespace dtrain::gpu {

Census census() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaSuccess) return {.supported = true, .visible = count, .reason = "CUDA sees no device"};
  return {.supported = true, .visible = 0, .reason = cudaGetErrorString(status)};
}

Identity select(int index) {
  cudaDeviceProp properties{};
  const cudaError_t status = cudaGetDeviceProperties(&properties, index);
  if (status != cudaSuccess) throw Error("cannot use GPU {}: {}.", index, cudaGetErrorString(status));
  c10::cuda::set_device(static_cast<c10::DeviceIndex>(index), /*force=*/true);
  const RandomKey digest =
      RandomKey().with(std::string_view(properties.uuid.bytes, sizeof properties.uuid.bytes));
  return {.name = properties.name, .id = static_cast<int64_t>(digest.bits())};
}

std::string library_versions() {
  const size_t cudnn = cudnnGetVersion();
  return fmt::format("CUDA {}.{}, cuDNN {}.{}", CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10,
                     cudnn / 10000, cudnn % 10000 / 100);
}

}  // namespace dtrain::gpu
