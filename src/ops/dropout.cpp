#include "cpu/operations.hpp"
#include "cuda/operations.hpp"
#include "dtrain/ops/record.hpp"
#include "ops/aten.hpp"

namespace dtrain::ops {

at::Tensor dropout(const at::Tensor& x, const at::Tensor& residual, const DropoutMask& mask,
                   const BeforeDropout& first) {
  record_reads(x, residual);
  if (auto y = cpu::dropout(x, residual, mask, first)) return *std::move(y);
  if (auto y = cuda::dropout(x, residual, mask, first)) return *std::move(y);
  return aten::dropout(x, residual, mask, first);
}

at::Tensor activate(const at::Tensor& x, Activation activation) {
  if (activation == Activation::none) return x;
  return dropout(x, {}, {}, {.activation = activation});
}

}  // namespace dtrain::ops
