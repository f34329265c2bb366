#include "cpu/operations.hpp"
#include "ops/aten.hpp"

namespace dtrain::ops {

at::Tensor masked_glu(const at::Tensor& x, const at::Tensor& real) {
  if (auto y = cpu::masked_glu(x, real)) return *std::move(y);
  return aten::masked_glu(x, real);
}

}  // namespace dtrain::ops
