#pragma once

#include <ATen/Context.h>

namespace dtrain::device {

/// Sets torch.backends.cudnn.benchmark for a scope. cuDNN then times its algorithms on each new convolution
/// shape, which takes seconds and empties the allocator's cache, so it pays only where a few shapes repeat.
/// Outside such a scope nothing is timed, but a shape that was timed keeps its algorithm.
class CudnnBenchmarkGuard {
 public:
  explicit CudnnBenchmarkGuard(bool wanted) {
    // The algorithm that benchmarking picks depends on timing, so deterministic runs never benchmark.
    at::globalContext().setBenchmarkCuDNN(wanted && !at::globalContext().deterministicAlgorithms());
  }
  CudnnBenchmarkGuard(const CudnnBenchmarkGuard&) = delete;
  CudnnBenchmarkGuard& operator=(const CudnnBenchmarkGuard&) = delete;
  ~CudnnBenchmarkGuard() { at::globalContext().setBenchmarkCuDNN(before_); }

 private:
  bool before_ = at::globalContext().benchmarkCuDNN();
};

}  // namespace dtrain::device
