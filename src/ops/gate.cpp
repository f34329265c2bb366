#include "cpu/operations.hpp"
#include "dtrain/ops/aten.hpp"

namespace dtrain::ops {

at::Tensor gate(const at::Tensor& x, const at::Tensor& real) {
  if (auto y = cpu::gate(x, real)) return *std::move(y);
  return aten::gate(x, real);
}

}  // namespace dtrain::ops
