
#include "ops/aten.hpp"

namespace dtrain::ops::aten {

at::Tensor masked_glu(const at::Tensor& x, const at::Tensor& real) { return at::glu(x) * real; }

}  // namespace dtrain::ops::aten
