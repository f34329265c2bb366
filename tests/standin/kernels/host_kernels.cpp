#include "host_kernels.hpp"

#include "cuda_on_host.hpp"

// The kernels are included last, because they use what cuda_on_host.hpp defines.
#include "ops/cuda/kernels/table.cuh"

const dtrain::ops::cuda_kernels::Kernels& dtrain::standin::host_kernels() {
  return dtrain::ops::cuda_kernels::kKernels;
}
