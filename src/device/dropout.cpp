#include <ATen/ATen.h>

#include <mutex>

#include "fused.hpp"

namespace dtrain::ops {
namespace {

kernels::Mask mask_of(double rate, int64_t key, double factor) {
  return {.key = static_cast<uint64_t>(key),
          .threshold = static_cast<uint32_t>(rate * 0x1p32),
          .scale = static_cast<float>(factor / (1 - rate))};
}

/// In pieces that stay in the first-level cache from one kernel to the next.
void for_pieces(int64_t size, const std::function<void(Range)>& action) {
  constexpr int64_t kPiece = 2048;
  in_parallel(ceil_div(size, kPiece), threads_for(size * 2), [&](Range pieces, int64_t) {
    for (int64_t i = pieces.begin; i < pieces.end; ++i) {
      action({.begin = i * kPiece, .end = std::min((i + 1) * kPiece, size)});
    }
  });
}

/// The mask is never stored: backward hashes it again.
struct Dropout : torch::autograd::Function<Dropout> {
  static at::Tensor forward(Context* context, const at::Tensor& x, const std::optional<at::Tensor>& residual,
                            double rate, int64_t key, const BeforeDropout& first) {
    const bool activates = first.activation != Activation::none;
    context->save_for_backward({activates ? x : at::Tensor()});
    context->saved_data["rate"] = rate;
    context->saved_data["key"] = key;
    context->saved_data["factor"] = first.factor;
    context->saved_data["activation"] = static_cast<int64_t>(first.activation);
    context->saved_data["residual"] = residual.has_value();
    const at::Tensor y = at::empty(x.sizes(), x.options());
    const kernels::Mask mask = mask_of(rate, key, first.factor);
    const float* in = floats(x);
    const float* added = floats(residual.value_or(at::Tensor()));
    float* out = floats(y);
    for_pieces(x.numel(), [&](Range piece) {
      if (activates) cpu().activate(first.activation, piece.size(), in + piece.begin, out + piece.begin);
      cpu().dropout(mask, piece.begin, piece.end, activates ? out : in, added, out);
    });
    return y;
  }

  static Gradients backward(Context* context, const Gradients& from_above) {
    auto& saved = context->saved_data;
    const kernels::Mask mask =
        mask_of(saved["rate"].toDouble(), saved["key"].toInt(), saved["factor"].toDouble());
    const auto activation = static_cast<Activation>(saved["activation"].toInt());
    const at::Tensor x = context->get_saved_variables()[0];
    const at::Tensor grad = from_above[0].contiguous();
    const at::Tensor dx = at::empty(grad.sizes(), grad.options());
    const float* before = floats(x);
    const float* in = floats(grad);
    float* out = floats(dx);
    for_pieces(grad.numel(), [&](Range piece) {
      cpu().dropout(mask, piece.begin, piece.end, in, nullptr, out);
      if (before == nullptr) return;
      cpu().activate_backward(activation, piece.size(), before + piece.begin, out + piece.begin,
                              out + piece.begin);
    });
    return {dx, saved["residual"].toBool() ? from_above[0] : at::Tensor(), {}, {}, {}};
  }
};

}  // namespace

at::Tensor dropout(const at::Tensor& x, const at::Tensor& residual, double rate, RandomKey key,
                   const BeforeDropout& first) {
  const bool suits =
      first.activation == Activation::none ? rate > 0 && suits_kernels(x) : suits_kernels(x, x.size(-1));
  if (!suits || (residual.defined() && (residual.sizes() != x.sizes() || !suits_kernels(residual)))) {
    return plain::dropout(x, residual, rate, key, first);
  }
  return Dropout::apply(x.contiguous(),
                        residual.defined() ? std::optional(residual.contiguous()) : std::nullopt, rate,
                        static_cast<int64_t>(key.bits()), first);
}

at::Tensor activate(const at::Tensor& x, Activation activation) {
  if (activation == Activation::none) return x;
  return dropout(x, {}, /*rate=*/0, RandomKey(), {.activation = activation});
}

void seed_torch(c10::Device device, RandomKey key) {
  const auto seed = [&](c10::Device owner) {
    at::Generator generator = at::globalContext().defaultGenerator(owner);
    const std::scoped_lock lock(generator.mutex());
    generator.set_current_seed(key.bits());
  };
  seed(c10::kCPU);
  if (!device.is_cpu()) seed(device);
}

at::Tensor plain::activate(const at::Tensor& x, Activation activation) {
  if (activation == Activation::silu) return at::silu(x);
  return activation == Activation::relu ? x.relu() : x;
}

at::Tensor plain::dropout(const at::Tensor& x, const at::Tensor& residual, double rate, RandomKey key,
                          const BeforeDropout& first) {
  if (rate > 0) seed_torch(x.device(), key);
  const at::Tensor dropped = at::dropout(plain::activate(x, first.activation), rate, /*train=*/true);
  if (residual.defined()) return at::add(residual, dropped, first.factor);
  return first.factor == 1 ? dropped : dropped * first.factor;
}

}  // namespace dtrain::ops
