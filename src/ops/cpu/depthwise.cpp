
#include "support.hpp"

namespace dtrain::ops::cpu {
namespace {

/// Pads each sequence with zeros at both ends, and with extra frames that the kernel may read past the end.
at::Tensor padded_frames(const at::Tensor& x, int64_t taps) {
  return at::constant_pad_nd(x, {0, 0, taps / 2, (taps / 2) + kernels::kWidthMultiple}).contiguous();
}

/// Computes out[i] = bias + Σk weights[k] × padded[i + k] for each sequence and each i below `count`.
/// `weights` is [taps, channels], or [sequences, taps, channels].
at::Tensor correlate(const at::Tensor& padded, const at::Tensor& weights, const at::Tensor& bias,
                     int64_t count) {
  const int64_t channels = padded.size(2);
  const int64_t taps = weights.size(-2);
  const int64_t own_weights = weights.dim() == 3 ? taps * channels : 0;
  const at::Tensor y = at::empty({padded.size(0), count, channels}, padded.options());
  in_parallel(y.size(0) * count, threads_for(y.numel() * taps / 8), [&](Range frames, int64_t) {
    for (int64_t i = frames.begin / count; i * count < frames.end; ++i) {
      const int64_t first = std::max<int64_t>(frames.begin - (i * count), 0);
      kernel_set().depthwise({.frames = std::min(frames.end - (i * count), count) - first,
                              .channels = channels,
                              .taps = taps,
                              .padded = floats(padded) + (((i * padded.size(1)) + first) * channels)},
                             floats(weights) + (i * own_weights), floats(bias),
                             floats(y) + (((i * count) + first) * channels));
    }
  });
  return y;
}

struct Depthwise : torch::autograd::Function<Depthwise> {
  static at::Tensor forward(Context* context, const at::Tensor& x, const at::Tensor& weight,
                            const at::Tensor& bias) {
    const at::Tensor padded = padded_frames(x, weight.size(2));
    const at::Tensor by_tap = weight.squeeze(1).t().contiguous();
    context->save_for_backward({padded, by_tap});
    return correlate(padded, by_tap, bias, x.size(1));
  }

  static Gradients backward(Context* context, const Gradients& grad_outputs) {
    const Gradients saved = context->get_saved_variables();
    const at::Tensor grad = grad_outputs[0].contiguous();
    const int64_t taps = saved[1].size(0);
    // The weights' gradient is also a correlation, with the roles of frames and taps swapped.
    return {correlate(padded_frames(grad, taps), saved[1].flip(0), {}, grad.size(1)),
            correlate(saved[0], grad, {}, taps).sum(0).t().unsqueeze(1), grad.flatten(0, 1).sum(0)};
  }
};

}  // namespace

std::optional<at::Tensor> depthwise_conv1d(const at::Tensor& x, const at::Tensor& weight,
                                           const at::Tensor& bias) {
  if (!kernels_accept(x) || !kernels_support(weight)) return std::nullopt;
  return Depthwise::apply(as_floats(x), weight, bias.contiguous()).to(matmul_dtype(x));
}

}  // namespace dtrain::ops::cpu
