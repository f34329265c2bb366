#pragma once

namespace dtrain::device {

/// Sets torch.backends.cudnn.benchmark for a scope. cuDNN then times its algorithms on each new convolution
/// shape, which takes seconds and empties the allocator's cache, so it pays only where a few shapes repeat.
/// Outside such a scope nothing is timed, but a shape that was timed keeps its algorithm.
class ConvolutionTuning {
 public:
  explicit ConvolutionTuning(bool wanted);
  ConvolutionTuning(const ConvolutionTuning&) = delete;
  ConvolutionTuning& operator=(const ConvolutionTuning&) = delete;
  ~ConvolutionTuning();

 private:
  bool before_;
};

}  // namespace dtrain::device
