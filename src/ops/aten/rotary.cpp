
#include "ops/aten.hpp"

namespace dtrain::ops::aten {

at::Tensor apply_rotary(const at::Tensor& qkv, const RotaryAngles& angles) {
  const int64_t width = qkv.size(2) / 3;
  const std::vector<at::Tensor> parts = qkv.split_with_sizes({2 * width, width}, 2);
  const at::Tensor halves = parts[0].unflatten(2, {-1, 2, angles.sines.size(1)});
  const auto each_half = [&](const at::Tensor& first, const at::Tensor& second) {
    return at::stack({first, second}, 1).unsqueeze(1).to(qkv.scalar_type());
  };
  const at::Tensor both = at::addcmul(halves * each_half(angles.cosines, angles.cosines), halves.flip(3),
                                      each_half(-angles.sines, angles.sines));
  return at::cat({both.flatten(2), parts[1]}, 2);
}

}  // namespace dtrain::ops::aten
