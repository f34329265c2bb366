#include "cpu/operations.hpp"
#include "dtrain/ops/record.hpp"
#include "ops/aten.hpp"

namespace dtrain::ops {

at::Tensor self_attention(const at::Tensor& qkv, int64_t heads, const AttentionMask& visibility,
                          const DropoutMask& dropout) {
  const RecordedMultiply record(qkv, qkv,
                                [&] { return 2 * (qkv.numel() / 3) * visibility.keys.padded_length(qkv); });
  if (auto y = cpu::self_attention(qkv, heads, visibility, dropout)) return *std::move(y);
  return aten::self_attention(qkv, heads, visibility, dropout);
}

at::Tensor attention(const at::Tensor& q, const at::Tensor& kv, int64_t heads,
                     const AttentionMask& visibility, const DropoutMask& dropout) {
  const RecordedMultiply record(q, kv, [&] { return 2 * q.numel() * visibility.keys.padded_length(kv); });
  if (auto y = cpu::attention(q, kv, heads, visibility, dropout)) return *std::move(y);
  return aten::attention(q, kv, heads, visibility, dropout);
}

at::Tensor scaled_attention(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v,
                            const AttentionOptions& options) {
  const RecordedMultiply record(q, k, [&] { return 2 * q.numel() * k.size(-2); });
  record_reads(v, options.dense_mask);
  if (auto y = cpu::scaled_attention(q, k, v, options)) return *std::move(y);
  return aten::scaled_attention(q, k, v, options);
}

AttentionMask key_padding_mask(const at::Tensor& lengths, int64_t keys) {
  // The CPU's attention kernel reads `lengths` directly, and needs no additive mask.
  return {.lengths = lengths, .additive = lengths.is_cpu() ? at::Tensor() : aten::key_mask(lengths, keys)};
}

}  // namespace dtrain::ops
