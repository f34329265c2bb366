#pragma once

#include <string>

#include "ops/cuda_kernels.hpp"

namespace dtrain::standin {

/// The CUDA kernels' own source, compiled for the host.
const ops::cuda_kernels::Kernels& host_kernels();

/// Injects a fault, as STANDIN_FAULT does. "wrong_kernel" corrupts every kernel, "wrong_NAME" corrupts one,
/// "failing_kernel" makes each launch fail, and "" removes the fault. STANDIN_FAULT may also be
/// "missing_barrier", which takes the barrier out of LayerNorm's backward.
void inject_kernel_fault(const std::string& fault);

}  // namespace dtrain::standin
