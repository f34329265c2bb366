#include <ATen/cuda/CUDAConfig.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAStream.h>
#include <cuda_runtime_api.h>
#include <cudnn.h>

#include "device/architectures.hpp"
#include "dtrain/core/error.hpp"
#include "dtrain/core/random.hpp"
#include "dtrain/device/gpu.hpp"

namespace dtrain::device::gpu {

Availability availability() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaSuccess) return {.supported = true, .visible = count, .reason = "CUDA sees no device"};
  return {.supported = true, .visible = 0, .reason = cudaGetErrorString(status)};
}

Properties select(int index) {
  cudaDeviceProp properties{};
  const cudaError_t status = cudaGetDeviceProperties(&properties, index);
  if (status != cudaSuccess) throw Error("cannot use GPU {}: {}.", index, cudaGetErrorString(status));
  require_supported({.name = properties.name, .capability = (properties.major * 10) + properties.minor},
                    {.libtorch_flags = NVCC_FLAGS_EXTRA, .cudnn_version = cudnnGetVersion()});
  c10::cuda::set_device(static_cast<c10::DeviceIndex>(index), /*force=*/true);
  const RandomKey digest =
      RandomKey().with(std::string_view(properties.uuid.bytes, sizeof properties.uuid.bytes));
  return {.device = c10::Device(c10::kCUDA, static_cast<c10::DeviceIndex>(index)),
          .name = properties.name,
          .id = static_cast<int64_t>(digest.bits()),
          .supports_bf16 = properties.major >= 8};
}

void* native_handle(c10::Stream stream) { return c10::cuda::CUDAStream(stream).stream(); }

void launch(std::string_view name, const KernelMemory& /*memory*/, const std::function<void(void*)>& kernel) {
  kernel(c10::cuda::getCurrentCUDAStream().stream());
  const cudaError_t status = cudaGetLastError();
  if (status != cudaSuccess) {
    throw Error("CUDA error: {}, in the kernel {}.", cudaGetErrorString(status), name);
  }
}

int64_t peak_bytes(c10::Device device) {
  constexpr auto kAllPools = static_cast<size_t>(c10::CachingAllocator::StatType::AGGREGATE);
  return c10::cuda::CUDACachingAllocator::getDeviceStats(device.index()).reserved_bytes[kAllPools].peak;
}

std::string library_versions() {
  const size_t cudnn = cudnnGetVersion();
  return fmt::format("CUDA {}.{}, cuDNN {}.{}", CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10,
                     cudnn / 10000, cudnn % 10000 / 100);
}

}  // namespace dtrain::device::gpu
