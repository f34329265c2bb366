
#include "support.hpp"

namespace dtrain::ops::cpu {

void multiply(const kernels::Matmul& whole) {
  in_parallel(whole.m, threads_for(whole.m * whole.n * whole.k / 8), [&](Range rows, int64_t) {
    kernels::Matmul part = whole;
    part.m = rows.size();
    part.a.values += rows.begin * whole.a.row_stride;
    part.c.values += rows.begin * whole.c.row_stride;
    kernel_set().multiply(part);
  });
}

bool add_transposed_product(const at::Tensor& sum, const at::Tensor& a, const at::Tensor& b) {
  for (const at::Tensor& matrix : {sum, a, b}) {
    if (!kernels_support(matrix, matrix.size(1)) || !matrix.is_contiguous()) return false;
  }
  multiply({.m = a.size(1),
            .n = b.size(1),
            .k = a.size(0),
            .a = {floats(a), 1, a.size(1)},
            .b = {floats(b), b.size(1)},
            .c = {floats(sum), b.size(1)},
            .accumulate = true});
  return true;
}

at::Tensor transposed(const at::Tensor& matrix) {
  const at::Tensor out = at::empty({matrix.size(1), matrix.size(0)}, matrix.options());
  kernel_set().transpose({.count = matrix.size(0), .width = matrix.size(1)}, floats(matrix), floats(out));
  return out;
}

}  // namespace dtrain::ops::cpu
