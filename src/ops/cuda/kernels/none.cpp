// A build without nvcc has none of dtrain's CUDA kernels, so operations on a GPU run on ATen.
#include "ops/cuda_kernels.hpp"

namespace dtrain::ops::cuda_kernels {

const Kernels* linked() { return nullptr; }

}  // namespace dtrain::ops::cuda_kernels
