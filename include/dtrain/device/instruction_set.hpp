#pragma once

#include <string>

/// Chooses which of dtrain's kernels a process uses. The variable DTRAIN_KERNELS overrides the choice, and
/// both functions throw InputError if it names kernels that the processor cannot run.
namespace dtrain::device {

/// Returns the kernels to use on a CPU: "avx512", "avx2", "portable" or "aten".
std::string cpu_kernels();
/// Whether LibTorch's BLAS, which is Intel's, runs generic code on this CPU, at about half the speed.
bool has_slow_blas();
/// Returns the kernels to use on a GPU: "cuda" (dtrain's own) or "aten" (LibTorch's).
std::string gpu_kernels();

}  // namespace dtrain::device
