
#include <cmath>

#include "support.hpp"

namespace dtrain::ops::cuda {
namespace {

bool reduces_on_kernel(Reduction reduction, const at::Tensor& flat, const at::Tensor& result) {
  return !flat.is_cpu() && flat.numel() > 0 && are_floats(flat, flat.numel(), flat) &&
         are_floats(result, 1, flat) && KernelState::get().has_checked(reduction);
}

}  // namespace

void unchecked::add_squares(const at::Tensor& flat, const at::Tensor& sum) {
  const at::Tensor scratch = new_floats(cuda_kernels::kSquaresScratch, flat);
  launch("dtrain::add_squares", {.reads = {flat}, .writes = {sum, scratch}}, launchers().add_squares,
         {.size = flat.numel(), .values = floats(flat), .total = floats(sum), .scratch = floats(scratch)});
}

void unchecked::add_fixed_point(const at::Tensor& values, int64_t bits, const at::Tensor& total,
                                const at::Tensor& peak) {
  launch("dtrain::add_fixed_point", {.writes = {values, total, peak}}, launchers().add_fixed_point,
         {.size = values.numel(),
          .values = floats(values),
          .scale = static_cast<float>(std::exp2(bits)),
          .totals = total.data_ptr<int64_t>(),
          .peak = floats(peak)});
}

bool add_squares(const at::Tensor& flat, const at::Tensor& sum) {
  const bool suits = reduces_on_kernel(Reduction::squares, flat, sum);
  if (suits) unchecked::add_squares(flat, sum);
  return suits;
}

bool add_fixed_point(const at::Tensor& values, int64_t bits, const at::Tensor& total,
                     const at::Tensor& peak) {
  const bool suits = reduces_on_kernel(Reduction::fixed_point, values, peak) && total.is_contiguous() &&
                     total.numel() == values.numel() && total.device() == values.device();
  if (suits) unchecked::add_fixed_point(values, bits, total, peak);
  return suits;
}

}  // namespace dtrain::ops::cuda
