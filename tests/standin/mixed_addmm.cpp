// CUDA's addmm can add a 16-bit matrix multiply to an fp32 matrix. The test device needs that on the CPU.
#include <ATen/ATen.h>
#include <torch/library.h>

#include "script.hpp"

namespace dtrain::standin {
namespace {

at::Tensor& mixed_addmm(const at::Tensor& self, const at::Tensor& left, const at::Tensor& right,
                        at::ScalarType type, const at::Scalar& beta, const at::Scalar& alpha,
                        at::Tensor& out) {
  // The fault old_addmm refuses every such call, as some releases of LibTorch do.
  TORCH_CHECK(!fault_fires("old_addmm"), "self and mat2 must have the same dtype");
  TORCH_CHECK(left.scalar_type() == right.scalar_type() && out.scalar_type() == type && type == at::kFloat);
  out.copy_(at::addmm(self, left.to(type), right.to(type), beta, alpha));
  return out;
}

}  // namespace

// NOLINTBEGIN(misc-use-anonymous-namespace, bugprone-throwing-static-initialization): the macro's doing.
TORCH_LIBRARY_IMPL(aten, CPU, library) { library.impl("addmm.dtype_out", mixed_addmm); }
// NOLINTEND(misc-use-anonymous-namespace, bugprone-throwing-static-initialization)

}  // namespace dtrain::standin
