
#include "support.hpp"

namespace dtrain::ops::cpu {
namespace {

at::Tensor rotated(const at::Tensor& qkv, const RotaryAngles& angles, float sign) {
  const int64_t frames = qkv.size(1);
  const int64_t row = qkv.size(2);
  const int64_t half = angles.sines.size(1);
  const at::Tensor out = at::empty(qkv.sizes(), qkv.options());
  in_parallel(qkv.size(0) * frames, threads_for(qkv.numel()), [&](Range rows, int64_t) {
    const float* cosines = floats(angles.cosines);
    const float* sines = floats(angles.sines);
    const float* x = floats(qkv) + (rows.begin * row);
    float* y = floats(out) + (rows.begin * row);
    for (int64_t i = rows.begin; i < rows.end; ++i, x += row, y += row) {
      const int64_t angle_row = i % frames * half;
      kernel_set().rotate({.count = row / 3 / half, .width = 2 * half}, cosines + angle_row,
                          sines + angle_row, sign, x, y);
      std::copy(x + (row / 3 * 2), x + row, y + (row / 3 * 2));
    }
  });
  return out;
}

struct Rotate : torch::autograd::Function<Rotate> {
  static at::Tensor forward(Context* context, const at::Tensor& qkv, const RotaryAngles& angles) {
    context->save_for_backward({angles.cosines, angles.sines});
    return rotated(qkv, angles, 1);
  }

  static Gradients backward(Context* context, const Gradients& grad_outputs) {
    const Gradients saved = context->get_saved_variables();
    return {rotated(grad_outputs[0].contiguous(), {.cosines = saved[0], .sines = saved[1]}, -1), {}};
  }
};

}  // namespace

std::optional<at::Tensor> apply_rotary(const at::Tensor& qkv, const RotaryAngles& angles) {
  if (!kernels_accept(qkv) || !kernels_support(angles.sines)) return std::nullopt;
  return Rotate::apply(as_floats(qkv), RotaryAngles{.cosines = angles.cosines.contiguous(),
                                                    .sines = angles.sines.contiguous()})
      .to(qkv.scalar_type());
}

}  // namespace dtrain::ops::cpu
