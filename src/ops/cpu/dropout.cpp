
#include "support.hpp"

namespace dtrain::ops::cpu {
namespace {

/// The dropout mask of a whole batch, in which each sample has a key of its own.
struct SampleMasks {
  /// `bits` is the first sample's key, with the salt already applied. `offsets` is defined if `x` is packed.
  SampleMasks(const at::Tensor& x, const at::Tensor& offsets, double rate, int64_t bits, double factor)
      : first{.key = static_cast<uint64_t>(bits),
              .threshold = DropoutMask::threshold_of(rate),
              .scale = static_cast<float>(factor / (1 - rate))} {
    if (offsets.defined()) {
      for (const int64_t row : std::span(offsets.const_data_ptr<int64_t>(), offsets.numel())) {
        starts.push_back(row * x.size(-1));
      }
      return;
    }
    const int64_t samples = rate > 0 && x.dim() > 0 ? x.size(0) : 1;
    for (int64_t i = 0; i <= samples; ++i) starts.push_back(i * (x.numel() / samples));
  }

  /// Computes out = residual + x × mask for a range of the tensor's elements. `residual` may be null.
  void apply(Range elements, const float* x, const float* residual, float* out) const {
    for (auto start = std::ranges::upper_bound(starts, elements.begin) - 1; *start < elements.end; ++start) {
      const int64_t at = *start;
      kernels::HashedMask mask = first;
      mask.key += static_cast<uint64_t>(start - starts.begin()) * DropoutMask::kSampleStride;
      kernel_set().dropout(mask, std::max<int64_t>(elements.begin - at, 0),
                           std::min(elements.end, start[1]) - at, x + at,
                           residual == nullptr ? nullptr : residual + at, out + at);
    }
  }

  kernels::HashedMask first;
  /// The index of each sample's first element, and then the number of elements.
  std::vector<int64_t> starts;
};

/// Runs `action` in parallel on chunks that are small enough to stay in the L1 cache between two kernels.
void for_chunks(int64_t size, const std::function<void(Range)>& action) {
  constexpr int64_t kChunk = 2048;
  in_parallel(ceil_div(size, kChunk), threads_for(size * 2), [&](Range chunks, int64_t) {
    for (int64_t i = chunks.begin; i < chunks.end; ++i) {
      action({.begin = i * kChunk, .end = std::min((i + 1) * kChunk, size)});
    }
  });
}

/// Dropout that never stores its mask: backward computes the same hashes again.
struct Dropout : torch::autograd::Function<Dropout> {
  static at::Tensor forward(Context* context, const at::Tensor& x, const std::optional<at::Tensor>& residual,
                            const DropoutMask& mask, const BeforeDropout& first) {
    const double rate = mask.rate;
    const int64_t key = salted_key(mask);
    const bool activates = first.activation != Activation::none;
    context->save_for_backward({activates ? x : at::Tensor(), mask.offsets});
    context->saved_data["rate"] = rate;
    context->saved_data["key"] = key;
    context->saved_data["factor"] = first.factor;
    context->saved_data["activation"] = static_cast<int64_t>(first.activation);
    context->saved_data["residual"] = residual.has_value();
    const at::Tensor y = at::empty(x.sizes(), x.options());
    const SampleMasks masks(x, mask.offsets, rate, key, first.factor);
    const float* in = floats(x);
    const float* added = floats(residual.value_or(at::Tensor()));
    float* out = floats(y);
    for_chunks(x.numel(), [&](Range chunk) {
      if (activates) {
        kernel_set().activate(first.activation, chunk.size(), in + chunk.begin, out + chunk.begin);
      }
      masks.apply(chunk, activates ? out : in, added, out);
    });
    return y;
  }

  static Gradients backward(Context* context, const Gradients& grad_outputs) {
    auto& saved = context->saved_data;
    const Gradients tensors = context->get_saved_variables();
    const SampleMasks masks(grad_outputs[0], tensors[1], saved["rate"].toDouble(), saved["key"].toInt(),
                            saved["factor"].toDouble());
    const auto activation = static_cast<Activation>(saved["activation"].toInt());
    const at::Tensor grad = grad_outputs[0].contiguous();
    const at::Tensor dx = at::empty(grad.sizes(), grad.options());
    const float* before = floats(tensors[0]);
    const float* in = floats(grad);
    float* out = floats(dx);
    for_chunks(grad.numel(), [&](Range chunk) {
      masks.apply(chunk, in, nullptr, out);
      if (before == nullptr) return;
      kernel_set().activate_backward(activation, chunk.size(), before + chunk.begin, out + chunk.begin,
                                     out + chunk.begin);
    });
    return {dx, saved["residual"].toBool() ? grad_outputs[0] : at::Tensor(), {}, {}};
  }
};

}  // namespace

std::optional<at::Tensor> dropout(const at::Tensor& x, const at::Tensor& residual, const DropoutMask& mask,
                                  const BeforeDropout& first) {
  // In bf16, only a mask repays the copies in fp32.
  const bool suits =
      mask.rate > 0 ? kernels_accept(x) : first.activation != Activation::none && kernels_support(x);
  if (!suits || (residual.defined() && (residual.sizes() != x.sizes() || !kernels_accept(residual)))) {
    return std::nullopt;
  }
  return Dropout::apply(as_floats(x), residual.defined() ? std::optional(as_floats(residual)) : std::nullopt,
                        mask, first)
      .to(residual.defined() ? at::promote_types(x.scalar_type(), residual.scalar_type()) : x.scalar_type());
}

}  // namespace dtrain::ops::cpu
