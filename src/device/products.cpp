#include <ATen/ATen.h>

#include "fused.hpp"

namespace dtrain::ops {

void multiply(const kernels::Product& whole) {
  in_parallel(whole.m, threads_for(whole.m * whole.n * whole.k / 8), [&](Range rows, int64_t) {
    kernels::Product part = whole;
    part.m = rows.size();
    part.a += rows.begin * whole.a_row;
    part.c += rows.begin * whole.c_row;
    cpu().multiply(part);
  });
}

at::Tensor transposed(const at::Tensor& matrix) {
  const at::Tensor out = at::empty({matrix.size(1), matrix.size(0)}, matrix.options());
  cpu().transpose({.count = matrix.size(0), .width = matrix.size(1)}, floats(matrix), floats(out));
  return out;
}

at::Tensor sum_of_squares(const at::Tensor& flat) {
  // A BLAS counts in `int`.
  constexpr int64_t kMost = int64_t{1} << 30;
  if (flat.numel() <= kMost) return at::dot(flat, flat);
  const at::Tensor sum = at::zeros({}, flat.options());
  for (const at::Tensor& piece : flat.split(kMost)) sum.add_(at::dot(piece, piece));
  return sum;
}

}  // namespace dtrain::ops
