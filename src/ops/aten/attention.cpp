
#include <cmath>

#include "dtrain/core/arithmetic.hpp"
#include "dtrain/device/autocast.hpp"
#include "ops/aten.hpp"

namespace dtrain::ops::aten {
namespace {

at::Tensor attend(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v, int64_t heads,
                  const AttentionMask& visibility, const DropoutMask& dropout) {
  TORCH_CHECK(!visibility.keys.is_packed(), "only the CPU kernels take packed rows");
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
  const at::Tensor y = aten::scaled_attention(by_head(q), by_head(k), by_head(v),
                                              {.visibility = {.causal = visibility.causal && !mask},
                                               .dense_mask = mask.value_or(at::Tensor()),
                                               .scale = 1 / std::sqrt(static_cast<double>(size)),
                                               .dropout = dropout});
  return (padding == 0 ? y : y.narrow(3, 0, size)).transpose(1, 2).flatten(2);
}

/// Returns all of the options' masks as one that is added to the scores, or nullopt if there is none.
std::optional<at::Tensor> additive_mask(const at::Tensor& q, int64_t keys, const AttentionOptions& options,
                                        bool with_causal) {
  std::optional<at::Tensor> mask;
  const auto add = [&](const at::Tensor& part) { mask = mask ? *mask + part : part; };
  if (options.dense_mask.defined()) add(mask_in_numbers(options.dense_mask, q.scalar_type()));
  if (options.visibility.lengths.defined()) {
    add(key_mask(options.visibility.lengths, keys).to(q.scalar_type()));
  }
  if (with_causal) add(at::full({q.size(2), keys}, -INFINITY, q.options()).triu_(1));
  return mask;
}

}  // namespace

at::Tensor scaled_attention(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v,
                            const AttentionOptions& options) {
  const bool causal = options.visibility.causal;
  // LibTorch has no fused attention with dropout for CPUs, and its own dropout is slow there.
  if (q.is_cpu() && options.dropout.rate > 0) {
    at::Tensor scores = at::matmul(q * options.scale, k.transpose(2, 3));
    if (const auto mask = additive_mask(q, k.size(2), options, causal)) scores = scores + *mask;
    const at::Tensor weights = at::_safe_softmax(scores, 3, at::promote_types(q.scalar_type(), at::kFloat));
    return at::matmul(ops::dropout(weights, {}, options.dropout).to(v.scalar_type()), v);
  }
  const bool is_masked = options.dense_mask.defined() || options.visibility.lengths.defined();
  return at::scaled_dot_product_attention(q, k, v, additive_mask(q, k.size(2), options, causal && is_masked),
                                          options.dropout.rate, causal && !is_masked, options.scale);
}

at::Tensor key_mask(const at::Tensor& lengths, int64_t keys) {
  constexpr int64_t kAlignment = 16;
  const int64_t row = round_up(keys, kAlignment);
  return at::zeros({lengths.size(0), 1, 1, row},
                   lengths.options().dtype(device::Autocast::matmul_dtype(lengths.device())))
      .masked_fill_(at::arange(row, lengths.options()) >= lengths.view({-1, 1, 1, 1}), -INFINITY)
      .narrow(3, 0, keys);
}

at::Tensor mask_in_numbers(const at::Tensor& mask, at::ScalarType dtype) {
  if (mask.is_floating_point()) return mask;
  return at::zeros(mask.sizes(), mask.options().dtype(dtype)).masked_fill_(~mask, -INFINITY);
}

at::Tensor self_attention(const at::Tensor& qkv, int64_t heads, const AttentionMask& visibility,
                          const DropoutMask& dropout) {
  const std::vector<at::Tensor> parts = qkv.chunk(3, 2);
  return attend(parts[0], parts[1], parts[2], heads, visibility, dropout);
}

at::Tensor attention(const at::Tensor& q, const at::Tensor& kv, int64_t heads,
                     const AttentionMask& visibility, const DropoutMask& dropout) {
  const std::vector<at::Tensor> parts = kv.chunk(2, 2);
  return attend(q, parts[0], parts[1], heads, visibility, dropout);
}

}  // namespace dtrain::ops::aten
