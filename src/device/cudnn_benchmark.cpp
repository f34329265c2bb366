#include "dtrain/device/cudnn_benchmark.hpp"

#include <ATen/Context.h>

namespace dtrain::device {

CudnnBenchmarkGuard::CudnnBenchmarkGuard(bool wanted) : before_(at::globalContext().benchmarkCuDNN()) {
  // The algorithm that benchmarking picks depends on timing, so deterministic runs never benchmark.
  at::globalContext().setBenchmarkCuDNN(wanted && !at::globalContext().deterministicAlgorithms());
}

CudnnBenchmarkGuard::~CudnnBenchmarkGuard() { at::globalContext().setBenchmarkCuDNN(before_); }

}  // namespace dtrain::device
