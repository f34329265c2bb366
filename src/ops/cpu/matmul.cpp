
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

at::Tensor transposed(const at::Tensor& matrix) {
  const at::Tensor out = at::empty({matrix.size(1), matrix.size(0)}, matrix.options());
  kernel_set().transpose({.count = matrix.size(0), .width = matrix.size(1)}, floats(matrix), floats(out));
  return out;
}

}  // namespace dtrain::ops::cpu
