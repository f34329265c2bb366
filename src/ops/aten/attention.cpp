
#include <cmath>

#include "dtrain/core/arithmetic.hpp"
#include "dtrain/device/autocast.hpp"
#include "ops/aten.hpp"

namespace dtrain::ops::aten {
namespace {

at::Tensor attend(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v, int64_t heads,
                  const AttentionMask& visibility) {
  // A GPU's fused attention needs a head size that is a multiple of 8. Padding with zeros changes no score.
  constexpr int64_t kFusedHead = 8;
  const int64_t size = q.size(2) / heads;
  const int64_t padding = q.is_cpu() ? 0 : round_up(size, kFusedHead) - size;
  const auto by_head = [&](const at::Tensor& x) {
    const at::Tensor split = x.unflatten(2, {heads, size});
    return (padding == 0 ? split : at::constant_pad_nd(split, {0, padding})).transpose(1, 2);
  };
  std::optional<at::Tensor> mask;
  if (visibility.lengths.defined()) {
    mask = (visibility.additive.defined() ? visibility.additive : key_mask(visibility.lengths, k.size(1)))
               .to(q.scalar_type());
    if (visibility.causal) mask = *mask + at::full({q.size(1), k.size(1)}, -INFINITY, q.options()).triu_(1);
  }
  const at::Tensor y =
      at::scaled_dot_product_attention(by_head(q), by_head(k), by_head(v), mask, 0,
                                       visibility.causal && !mask, 1 / std::sqrt(static_cast<double>(size)));
  return (padding == 0 ? y : y.narrow(3, 0, size)).transpose(1, 2).flatten(2);
}

}  // namespace

at::Tensor key_mask(const at::Tensor& lengths, int64_t keys) {
  constexpr int64_t kAlignment = 16;
  const int64_t row = round_up(keys, kAlignment);
  return at::zeros({lengths.size(0), 1, 1, row},
                   lengths.options().dtype(device::Autocast::matmul_dtype(lengths.device())))
      .masked_fill_(at::arange(row, lengths.options()) >= lengths.view({-1, 1, 1, 1}), -INFINITY)
      .narrow(3, 0, keys);
}

at::Tensor self_attention(const at::Tensor& qkv, int64_t heads, const AttentionMask& visibility) {
  const std::vector<at::Tensor> parts = qkv.chunk(3, 2);
  return attend(parts[0], parts[1], parts[2], heads, visibility);
}

at::Tensor attention(const at::Tensor& q, const at::Tensor& kv, int64_t heads,
                     const AttentionMask& visibility) {
  const std::vector<at::Tensor> parts = kv.chunk(2, 2);
  return attend(q, parts[0], parts[1], heads, visibility);
}

}  // namespace dtrain::ops::aten
