#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "dtrain/device/device.hpp"

/// dtrain's CUDA kernels serve only training, and stay off until they have matched ATen on the GPU in use.
namespace dtrain::ops {

/// Whether this build has CUDA kernels.
bool has_cuda_kernels();

/// Runs `trial` on the unchecked kernels, so discard its results, and records each signature that it uses: an
/// operation with its widths, dtypes and options. The trial's errors propagate, but a failed launch is left
/// for `check_cuda_kernels` to report. The optimizer step and the reductions stay on ATen in a trial, and are
/// checked whether or not it runs them.
void record_kernel_signatures(const std::function<void()>& trial);

/// Compares each recorded signature with ATen on random inputs, and returns the first difference. If there is
/// none, those signatures run on the kernels from now on, and all others on ATen. Waits for the GPU.
std::optional<std::string> check_cuda_kernels(const device::Device& device);

/// Forgets all recorded signatures, so that every operation runs on ATen.
void disable_cuda_kernels();

/// How often this process has launched each of dtrain's CUDA kernels. A CUDA graph's replays do not count.
const std::map<std::string_view, int64_t>& cuda_kernel_launches();

}  // namespace dtrain::ops
