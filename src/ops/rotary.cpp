#include "cpu/operations.hpp"
#include "dtrain/ops/aten.hpp"

namespace dtrain::ops {

at::Tensor rotate(const at::Tensor& qkv, const Turns& angles) {
  if (auto y = cpu::rotate(qkv, angles)) return *std::move(y);
  return aten::rotate(qkv, angles);
}

}  // namespace dtrain::ops
