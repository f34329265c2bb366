
#include "ops/aten.hpp"

namespace dtrain::ops::aten {

at::Tensor masked_glu(const at::Tensor& x, const at::Tensor& real) { return at::glu(x) * real; }

at::Tensor gelu(const at::Tensor& x, bool approximate) { return at::gelu(x, approximate ? "tanh" : "none"); }

at::Tensor swiglu(const at::Tensor& gate, const at::Tensor& values) { return at::silu(gate) * values; }

}  // namespace dtrain::ops::aten
