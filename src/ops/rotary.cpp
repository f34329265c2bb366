#include "cpu/operations.hpp"
#include "dtrain/ops/record.hpp"
#include "ops/aten.hpp"

namespace dtrain::ops {

at::Tensor apply_rotary(const at::Tensor& qkv, const RotaryAngles& angles) {
  record_reads(qkv, angles.cosines, angles.sines);
  if (auto y = cpu::apply_rotary(qkv, angles)) return *std::move(y);
  return aten::apply_rotary(qkv, angles);
}

}  // namespace dtrain::ops
