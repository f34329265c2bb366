
#include "support.hpp"

namespace dtrain::ops::cpu {
namespace {

/// LayerNorm, or RMSNorm if there is no bias.
struct LayerNorm : torch::autograd::Function<LayerNorm> {
  static at::Tensor forward(Context* context, const at::Tensor& x, const at::Tensor& weight,
                            const std::optional<at::Tensor>& given_bias, double epsilon) {
    const at::Tensor bias = given_bias.value_or(at::Tensor());
    const int64_t width = x.size(-1);
    const at::Tensor y = at::empty(x.sizes(), x.options());
    const at::Tensor moments = at::empty({x.numel() / width, 2}, x.options());
    in_parallel(moments.size(0), threads_for(x.numel() * 4), [&](Range rows, int64_t) {
      const int64_t at = rows.begin * width;
      kernel_set().layer_norm({.count = rows.size(), .width = width}, static_cast<float>(epsilon),
                              floats(x) + at, floats(weight), floats(bias), floats(y) + at,
                              floats(moments) + (2 * rows.begin));
    });
    context->save_for_backward({x, weight, moments, bias});
    return y;
  }

  static Gradients backward(Context* context, const Gradients& grad_outputs) {
    const Gradients saved = context->get_saved_variables();
    const at::Tensor& x = saved[0];
    const at::Tensor& moments = saved[2];
    const at::Tensor grad = grad_outputs[0].contiguous();
    const int64_t width = x.size(-1);
    const int64_t parts = std::min(threads_for(x.numel() * 4), moments.size(0));
    const at::Tensor dx = at::empty(x.sizes(), x.options());
    const at::Tensor sums = at::empty({parts, 2, width}, x.options());
    in_parallel(moments.size(0), parts, [&](Range rows, int64_t part) {
      const int64_t at = rows.begin * width;
      kernel_set().layer_norm_backward({.count = rows.size(), .width = width}, saved[3].defined(),
                                       floats(grad) + at, floats(x) + at, floats(saved[1]),
                                       floats(moments) + (2 * rows.begin), floats(dx) + at,
                                       floats(sums) + (2 * width * part));
    });
    const at::Tensor total = parts == 1 ? sums[0] : sums.sum(0);
    const bool returns_bias = saved[3].defined() && !add_in_place(saved[3], floats(total) + width);
    return {dx,
            add_in_place(saved[1], floats(total)) ? at::Tensor() : total[0],
            returns_bias ? total[1] : at::Tensor(),
            {}};
  }
};

}  // namespace

std::optional<at::Tensor> layer_norm(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                                     double epsilon) {
  if (!kernels_support(x) || !is_row(weight, x.size(-1)) || !is_row(bias, x.size(-1))) {
    return std::nullopt;
  }
  return LayerNorm::apply(x.contiguous(), weight.contiguous(), std::optional(bias.contiguous()), epsilon);
}

std::optional<at::Tensor> rms_norm(const at::Tensor& x, const at::Tensor& weight, double epsilon) {
  if (!kernels_support(x) || !is_row(weight, x.size(-1))) return std::nullopt;
  return LayerNorm::apply(x.contiguous(), weight.contiguous(), std::optional<at::Tensor>(), epsilon);
}

}  // namespace dtrain::ops::cpu
