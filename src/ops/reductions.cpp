#include "dtrain/ops/reductions.hpp"

#include "cuda/operations.hpp"

namespace dtrain::ops {

void add_squares(const at::Tensor& flat, const at::Tensor& sum) {
  if (!cuda::add_squares(flat, sum)) aten::add_squares(flat, sum);
}

void add_fixed_point(const at::Tensor& values, int64_t bits, const at::Tensor& total,
                     const at::Tensor& peak) {
  if (!cuda::add_fixed_point(values, bits, total, peak)) aten::add_fixed_point(values, bits, total, peak);
}

}  // namespace dtrain::ops
