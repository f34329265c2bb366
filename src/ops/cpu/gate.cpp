
#include "support.hpp"

namespace dtrain::ops::cpu {
namespace {

struct Gate : torch::autograd::Function<Gate> {
  static at::Tensor forward(Context* context, const at::Tensor& x, const at::Tensor& real) {
    const int64_t width = x.size(2) / 2;
    const at::Tensor y = at::empty({x.size(0), x.size(1), width}, x.options());
    in_parallel(real.numel(), threads_for(x.numel() * 4), [&](Range rows, int64_t) {
      kernel_set().gate({.count = rows.size(), .width = width}, floats(x) + (2 * width * rows.begin),
                        floats(real) + rows.begin, floats(y) + (width * rows.begin));
    });
    context->save_for_backward({x, real});
    return y;
  }

  static Gradients backward(Context* context, const Gradients& grad_outputs) {
    const Gradients saved = context->get_saved_variables();
    const at::Tensor grad = grad_outputs[0].contiguous();
    const int64_t width = grad.size(2);
    const at::Tensor dx = at::empty(saved[0].sizes(), grad.options());
    in_parallel(saved[1].numel(), threads_for(dx.numel() * 4), [&](Range rows, int64_t) {
      const int64_t at = 2 * width * rows.begin;
      kernel_set().gate_backward({.count = rows.size(), .width = width}, floats(saved[0]) + at,
                                 floats(saved[1]) + rows.begin, floats(grad) + (width * rows.begin),
                                 floats(dx) + at);
    });
    return {dx, {}};
  }
};

}  // namespace

std::optional<at::Tensor> masked_glu(const at::Tensor& x, const at::Tensor& real) {
  if (!kernels_support(x, x.size(2) / 2) || !kernels_support(real)) return std::nullopt;
  return Gate::apply(x.contiguous(), real.contiguous());
}

}  // namespace dtrain::ops::cpu
