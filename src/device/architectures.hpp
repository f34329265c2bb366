#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace dtrain::device {

struct GpuModel {
  std::string name;
  /// The GPU's compute capability as nvcc writes it: 75 is 7.5, and 120 is 12.0.
  int capability = 0;
};

struct CudaLibraries {
  /// The `-gencode` flags that nvcc compiled LibTorch with.
  std::string_view libtorch_flags;
  /// The cuDNN version as cudnnGetVersion returns it: 91002 is 9.10.2.
  size_t cudnn_version = 0;
};

/// Throws InputError if LibTorch has no code that this GPU can run, or cuDNN does not support the GPU. A
/// LibTorch whose flags list no architectures is assumed to support every GPU.
void require_supported(const GpuModel& gpu, const CudaLibraries& libraries);

}  // namespace dtrain::device
