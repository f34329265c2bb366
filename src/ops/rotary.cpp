#include "cpu/operations.hpp"
#include "ops/aten.hpp"

namespace dtrain::ops {

at::Tensor apply_rotary(const at::Tensor& qkv, const RotaryAngles& angles) {
  if (auto y = cpu::apply_rotary(qkv, angles)) return *std::move(y);
  return aten::apply_rotary(qkv, angles);
}

}  // namespace dtrain::ops
