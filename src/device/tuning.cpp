#include "dtrain/device/tuning.hpp"

#include <ATen/Context.h>

namespace dtrain::device {

ConvolutionTuning::ConvolutionTuning(bool wanted) : before_(at::globalContext().benchmarkCuDNN()) {
  // The algorithm that benchmarking picks depends on timing, so deterministic runs never benchmark.
  at::globalContext().setBenchmarkCuDNN(wanted && !at::globalContext().deterministicAlgorithms());
}

ConvolutionTuning::~ConvolutionTuning() { at::globalContext().setBenchmarkCuDNN(before_); }

}  // namespace dtrain::device
