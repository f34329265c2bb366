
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

void for_parts(const at::Tensor& x, const std::function<void(int64_t first, int64_t size)>& action) {
  for_vector_ranges(x.numel(), threads_for(x.numel() * 8), [&](Range own) { action(own.begin, own.size()); });
}

struct Gelu : torch::autograd::Function<Gelu> {
  static at::Tensor forward(Context* context, const at::Tensor& x, bool approximate) {
    const at::Tensor y = at::empty(x.sizes(), x.options());
    for_parts(x, [&](int64_t at, int64_t size) {
      kernel_set().gelu(approximate, size, floats(x) + at, floats(y) + at);
    });
    context->save_for_backward({x});
    context->saved_data["approximate"] = approximate;
    return y;
  }

  static Gradients backward(Context* context, const Gradients& grad_outputs) {
    const at::Tensor x = context->get_saved_variables()[0];
    const bool approximate = context->saved_data["approximate"].toBool();
    const at::Tensor grad = grad_outputs[0].contiguous();
    const at::Tensor dx = at::empty(x.sizes(), x.options());
    for_parts(x, [&](int64_t at, int64_t size) {
      kernel_set().gelu_backward(approximate, size, floats(x) + at, floats(grad) + at, floats(dx) + at);
    });
    return {dx, {}};
  }
};

struct SwiGlu : torch::autograd::Function<SwiGlu> {
  static at::Tensor forward(Context* context, const at::Tensor& gate, const at::Tensor& values) {
    const at::Tensor y = at::empty(gate.sizes(), gate.options());
    for_parts(y, [&](int64_t at, int64_t size) {
      kernel_set().swiglu(size, floats(gate) + at, floats(values) + at, floats(y) + at);
    });
    context->save_for_backward({gate, values});
    return y;
  }

  static Gradients backward(Context* context, const Gradients& grad_outputs) {
    const Gradients saved = context->get_saved_variables();
    const at::Tensor grad = grad_outputs[0].contiguous();
    const at::Tensor dgate = at::empty(grad.sizes(), grad.options());
    const at::Tensor dvalues = at::empty(grad.sizes(), grad.options());
    for_parts(grad, [&](int64_t at, int64_t size) {
      kernel_set().swiglu_backward(size, floats(saved[0]) + at, floats(saved[1]) + at, floats(grad) + at,
                                   floats(dgate) + at, floats(dvalues) + at);
    });
    return {dgate, dvalues};
  }
};

}  // namespace

std::optional<at::Tensor> gelu(const at::Tensor& x, bool approximate) {
  // ATen keeps the layout of a channels-last image.
  if (!kernels_support(x) || !x.is_contiguous()) return std::nullopt;
  return Gelu::apply(x, approximate);
}

std::optional<at::Tensor> swiglu(const at::Tensor& gate, const at::Tensor& values) {
  if (!kernels_support(gate) || !kernels_support(values) || gate.sizes() != values.sizes()) {
    return std::nullopt;
  }
  return SwiGlu::apply(gate.contiguous(), values.contiguous());
}

std::optional<at::Tensor> masked_glu(const at::Tensor& x, const at::Tensor& real) {
  if (!kernels_accept(x) || !kernels_accept(real)) return std::nullopt;
  return Gate::apply(as_floats(x), as_floats(real))
      .to(at::promote_types(x.scalar_type(), real.scalar_type()));
}

}  // namespace dtrain::ops::cpu
