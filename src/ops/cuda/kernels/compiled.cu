// The only file that nvcc compiles. It defines the parts of the kernels that need a real GPU. The tests
// define the same parts for the host, in tests/standin/kernels/cuda_on_host.hpp.
#include <cuda_runtime.h>

#include "ops/cuda_kernels.hpp"

namespace dtrain::ops::cuda_kernels {

// The fp16 conversions are in PTX because CUDA's headers for them need another package, and compile slowly.
static __device__ __forceinline__ float from_f16(uint16_t bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

static __device__ __forceinline__ uint32_t to_f16_pair(float low, float high) {
#if __CUDA_ARCH__ >= 800
  uint32_t pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
#else
  uint16_t low_bits;
  uint16_t high_bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(low_bits) : "f"(low));
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(high_bits) : "f"(high));
  return low_bits | (uint32_t{high_bits} << 16);
#endif
}

static thread_local cudaError_t first_error = cudaSuccess;

template <class Arguments>
static void launch(void (*kernel)(Arguments), int64_t blocks, int threads, int shared_floats, Stream stream,
                   Arguments arguments) {
  void* addresses[] = {&arguments};
  const cudaError_t error =
      blocks > INT32_MAX ? cudaErrorInvalidConfiguration
                         : cudaLaunchKernel(reinterpret_cast<const void*>(kernel),
                                            dim3(static_cast<unsigned>(blocks)), dim3(threads), addresses,
                                            shared_floats * sizeof(float), static_cast<cudaStream_t>(stream));
  if (error == cudaSuccess) return;
  if (first_error == cudaSuccess) first_error = error;
  // Clear the error, or LibTorch would throw it at its next launch, and the run could not fall back to ATen.
  cudaGetLastError();
}

static const char* take_error() {
  const cudaError_t error = first_error;
  first_error = cudaSuccess;
  return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}

}  // namespace dtrain::ops::cuda_kernels

#include "table.cuh"

namespace dtrain::ops::cuda_kernels {

const Kernels* linked() { return &kKernels; }

}  // namespace dtrain::ops::cuda_kernels
