
#include "ops/aten.hpp"

namespace dtrain::ops::aten {

at::Tensor convolution(const at::Tensor& x, const at::Tensor& weight, int64_t stride) {
  // With under 16 input channels, oneDNN's weight gradient for a strided 1×1 filter overruns its buffer.
  if (constexpr int64_t kWidestRegister = 16;
      weight.size(2) == 1 && stride > 1 && weight.size(1) < kWidestRegister) {
    const at::Tensor picked = x.slice(2, 0, std::nullopt, stride).slice(3, 0, std::nullopt, stride);
    return at::conv2d(picked.contiguous(at::MemoryFormat::ChannelsLast), weight);
  }
  // A stride along an axis of one pixel changes nothing, but makes oneDNN's bf16 weight gradient garbage.
  const auto stride_along = [&](int64_t axis) { return x.size(axis) == 1 ? 1 : stride; };
  return at::conv2d(x, weight, {}, {stride_along(2), stride_along(3)}, weight.size(2) / 2);
}

}  // namespace dtrain::ops::aten
