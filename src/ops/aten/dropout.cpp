
#include "ops/aten.hpp"

namespace dtrain::ops::aten {
namespace {

/// Returns which elements dropout keeps, by the kernels' hash. int32 overflows just as their uint32 does.
at::Tensor kept_by(const DropoutMask& mask, const at::Tensor& x) {
  TORCH_CHECK(!mask.offsets.defined(), "only the CPU kernels take packed rows");
  const int64_t samples = x.dim() > 0 ? x.size(0) : 1;
  const at::Tensor keys = at::add(mask.key.bitwise_xor(mask.salt), at::arange(samples, mask.key.options()),
                                  static_cast<int64_t>(DropoutMask::kSampleStride));
  const at::Tensor halves = keys.view(at::kInt).view({samples, 2});
  const at::Tensor hash = at::arange(x.numel() / samples, halves.options()) + halves.narrow(1, 0, 1);
  const auto fold = [&](int bits) {
    return hash.bitwise_xor_(hash.bitwise_right_shift(bits).bitwise_and_((1 << (32 - bits)) - 1));
  };
  fold(16).mul_(0x7feb352d).bitwise_xor_(halves.narrow(1, 1, 1));
  fold(15).mul_(static_cast<int32_t>(0x846ca68bU));
  // ATen compares signed integers. Flipping the top bit of both sides makes that an unsigned comparison.
  const auto threshold = static_cast<int32_t>(DropoutMask::threshold_of(mask.rate) ^ 0x80000000U);
  return fold(16).bitwise_xor_(INT32_MIN).ge(threshold).view(x.sizes());
}

}  // namespace

at::Tensor activate(const at::Tensor& x, Activation activation) {
  if (activation == Activation::silu) return at::silu(x);
  return activation == Activation::relu ? x.relu() : x;
}

at::Tensor dropout(const at::Tensor& x, const at::Tensor& residual, const DropoutMask& mask,
                   const BeforeDropout& first) {
  at::Tensor y = aten::activate(x, first.activation);
  if (mask.rate > 0 && x.numel() > 0) y = y * kept_by(mask, x);
  const double scale = first.factor / (1 - mask.rate);
  if (residual.defined()) return at::add(residual, y, scale);
  return scale == 1 ? y : y * scale;
}

}  // namespace dtrain::ops::aten
