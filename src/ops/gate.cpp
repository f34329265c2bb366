#include "cpu/operations.hpp"
#include "dtrain/ops/record.hpp"
#include "ops/aten.hpp"

namespace dtrain::ops {

at::Tensor masked_glu(const at::Tensor& x, const at::Tensor& real) {
  record_reads(x, real);
  if (auto y = cpu::masked_glu(x, real)) return *std::move(y);
  return aten::masked_glu(x, real);
}

at::Tensor gelu(const at::Tensor& x, bool approximate) {
  record_reads(x);
  if (auto y = cpu::gelu(x, approximate)) return *std::move(y);
  return aten::gelu(x, approximate);
}

at::Tensor swiglu(const at::Tensor& gate, const at::Tensor& values) {
  record_reads(gate, values);
  if (auto y = cpu::swiglu(gate, values)) return *std::move(y);
  return aten::swiglu(gate, values);
}

}  // namespace dtrain::ops
