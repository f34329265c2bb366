
#include "support.hpp"

namespace dtrain::ops::cpu {
namespace {

/// The kernel stores all attention weights for backward. Past this length, ATen's blocked attention wins.
constexpr int64_t kLongestSequence = 128;

/// Prefetches a batch's sequences. A head reads a little of each row, in a pattern that the CPU's prefetcher
/// misses, so each head prefetches its share of the next sequence.
struct SequencePrefetcher {
  explicit SequencePrefetcher(const at::Tensor& batch)
      : values(floats(batch)), stride(batch.stride(0)), size(batch.size(1) * batch.stride(1)) {}

  /// GCC drops calls to a function that only prefetches, as having no effect, unless it inlines them.
  [[gnu::always_inline]] void fetch(int64_t sequence, int64_t part, int64_t parts) const {
    const int64_t each = size / parts;
    const float* from = values + (sequence * stride) + (part * each);
    for (int64_t i = 0; i < each; i += kernels::kWidthMultiple) __builtin_prefetch(from + i, 0, 2);
  }

  const float* values;
  int64_t stride, size;
};

/// How the attention weights are scaled and dropped. `key` is the first sample's, with the salt applied.
struct Weighting {
  double scale = 1;
  double rate = 0;
  int64_t key = 0;

  static Weighting with(double scale, const DropoutMask& mask) {
    return {.scale = scale,
            .rate = mask.rate,
            .key = mask.rate > 0 ? *mask.key.const_data_ptr<int64_t>() ^ mask.salt : 0};
  }
  static Weighting for_head_size(int64_t size, const DropoutMask& mask) {
    return with(1 / std::sqrt(static_cast<float>(size)), mask);
  }
};

/// The attention heads of a batch. Each row of `kv` ends in keys and values, or holds only keys if `v` is
/// defined. `q` and `kv` may be one tensor.
struct Heads {
  at::Tensor q;
  at::Tensor kv;
  at::Tensor v;
  at::Tensor weights;
  AttentionMask visibility;
  int64_t width = 0;
  Weighting weighting;

  /// The offsets of one head's first query, key, value and output in their tensors.
  struct Offsets {
    int64_t q, k, v, out;
  };

  /// Runs `action` on each head of each sequence. `others` are further tensors that it uses, to prefetch.
  template <class Action>
  void for_each(std::initializer_list<at::Tensor> others, Action action) const {
    std::vector<SequencePrefetcher> used{SequencePrefetcher(q), SequencePrefetcher(weights)};
    if (!kv.is_same(q)) used.emplace_back(kv);
    if (v.defined()) used.emplace_back(v);
    for (const at::Tensor& other : others) {
      if (other.defined()) used.emplace_back(other);
    }
    const int64_t count = q.size(0);
    const int64_t heads = weights.size(1);
    const int64_t* lengths =
        visibility.lengths.defined() ? visibility.lengths.const_data_ptr<int64_t>() : nullptr;
    const kernels::Head first{.queries = q.size(1),
                              .keys = kv.size(1),
                              .size = width / heads,
                              .real_keys = kv.size(1),
                              .causal = visibility.causal,
                              .q = floats(q),
                              .k = floats(kv),
                              .v = floats(v.defined() ? v : kv),
                              .q_row = q.size(2),
                              .kv_row = kv.size(2),
                              .weights = floats(weights),
                              .padded_keys = weights.size(3),
                              .scale = static_cast<float>(weighting.scale),
                              .dropout = {.key = static_cast<uint64_t>(weighting.key),
                                          .threshold = DropoutMask::threshold_of(weighting.rate),
                                          .scale = static_cast<float>(1 / (1 - weighting.rate))}};
    const int64_t key_to_value = v.defined() ? 0 : width;
    const int64_t kv_batch = kv.stride(0);
    in_parallel(count * heads, threads_for(weights.numel() * first.size), [&](Range range, int64_t) {
      std::vector<float> scratch((first.size + first.queries) * first.padded_keys);
      for (int64_t i = range.begin; i < range.end; ++i) {
        const int64_t sequence = i / heads;
        const int64_t column = i % heads * first.size;
        const int64_t value = (sequence * kv_batch) + first.kv_row - width + column;
        const Offsets at{.q = (sequence * first.queries * first.q_row) + column,
                         .k = value - key_to_value,
                         .v = value,
                         .out = (sequence * first.queries * width) + column};
        if (sequence + 1 < count) {
          for (const SequencePrefetcher& tensor : used) tensor.fetch(sequence + 1, i % heads, heads);
        }
        kernels::Head head = first;
        if (lengths != nullptr) head.real_keys = std::clamp<int64_t>(lengths[sequence], 1, head.keys);
        head.q += at.q;
        head.k += at.k;
        head.v += at.v;
        head.weights += i * head.queries * head.padded_keys;
        head.dropout.key += static_cast<uint64_t>(sequence) * DropoutMask::kSampleStride;
        head.first_weight = i % heads * head.queries * head.keys;
        head.scratch = scratch.data();
        action(head, at);
      }
    });
  }
};

/// Attention on the CPU kernels. If `kv` is absent, each row of `q` holds the keys and values too.
struct Attention : torch::autograd::Function<Attention> {
  static at::Tensor forward(Context* context, const at::Tensor& q, const std::optional<at::Tensor>& kv,
                            const std::optional<at::Tensor>& v, int64_t count,
                            const AttentionMask& visibility, const Weighting& weighting) {
    Heads heads{.q = q,
                .kv = kv.value_or(q),
                .v = v.value_or(at::Tensor()),
                .visibility = visibility,
                .width = q.size(2) / (kv ? 1 : 3),
                .weighting = weighting};
    const int64_t padded_keys = round_up(heads.kv.size(1), kernels::kWidthMultiple);
    heads.weights = at::empty({q.size(0), count, q.size(1), padded_keys}, q.options());
    const at::Tensor y = at::empty({q.size(0), q.size(1), heads.width}, q.options());
    float* out = floats(y);
    heads.for_each({y}, [&](const kernels::Head& head, const Heads::Offsets& at) {
      kernel_set().attend(head, out + at.out, heads.width);
    });
    context->save_for_backward({q, kv.value_or(at::Tensor()), heads.weights, visibility.lengths, heads.v});
    context->saved_data["weighting"] = std::tuple(weighting.scale, weighting.rate, weighting.key);
    return y;
  }

  static Gradients backward(Context* context, const Gradients& grad_outputs) {
    const Gradients saved = context->get_saved_variables();
    const at::Tensor grad = grad_outputs[0].contiguous();
    const bool has_kv = saved[1].defined();
    const auto [scale, rate, key] =
        context->saved_data["weighting"].to<std::tuple<double, double, int64_t>>();
    // Backward needs no causal flag, because the saved attention weights are already masked.
    const Heads heads{.q = saved[0],
                      .kv = has_kv ? saved[1].contiguous() : saved[0],
                      .v = saved[4],
                      .weights = saved[2],
                      .visibility = {.lengths = saved[3]},
                      .width = grad.size(2),
                      .weighting = {.scale = scale, .rate = rate, .key = key}};
    const at::Tensor dq = at::empty(heads.q.sizes(), grad.options());
    const at::Tensor dkv = has_kv ? at::empty(heads.kv.sizes(), grad.options()) : at::Tensor();
    const float* in = floats(grad);
    float* q_out = floats(dq);
    float* kv_out = has_kv ? floats(dkv) : q_out;
    const at::Tensor dv = heads.v.defined() ? at::empty(heads.v.sizes(), grad.options()) : at::Tensor();
    float* v_out = dv.defined() ? floats(dv) : kv_out;
    heads.for_each({grad, dq, dkv, dv}, [&](const kernels::Head& head, const Heads::Offsets& at) {
      kernel_set().attend_backward(head, in + at.out, heads.width, q_out + at.q, kv_out + at.k, v_out + at.v);
    });
    return {dq, dkv, dv, {}, {}, {}};
  }
};

}  // namespace

std::optional<at::Tensor> self_attention(const at::Tensor& qkv, int64_t heads,
                                         const AttentionMask& visibility, const DropoutMask& dropout) {
  if (!kernels_support(qkv, qkv.size(2) / 3 / heads) || qkv.size(1) > kLongestSequence) return std::nullopt;
  return Attention::apply(qkv.contiguous(), std::optional<at::Tensor>(), std::optional<at::Tensor>(), heads,
                          visibility, Weighting::for_head_size(qkv.size(2) / 3 / heads, dropout));
}

std::optional<at::Tensor> attention(const at::Tensor& q, const at::Tensor& kv, int64_t heads,
                                    const AttentionMask& visibility, const DropoutMask& dropout) {
  if (!kernels_support(q, q.size(2) / heads) || std::max(q.size(1), kv.size(1)) > kLongestSequence) {
    return std::nullopt;
  }
  // A decoder's KV cache has gaps between its sequences but contiguous rows, so it needs no copy.
  const bool whole_rows = kv.stride(2) == 1 && kv.stride(1) == kv.size(2);
  return Attention::apply(q.contiguous(), std::optional(whole_rows ? kv : kv.contiguous()),
                          std::optional<at::Tensor>(), heads, visibility,
                          Weighting::for_head_size(q.size(2) / heads, dropout));
}

std::optional<at::Tensor> scaled_attention(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v,
                                           const AttentionOptions& options) {
  if (options.dense_mask.defined() || !kernels_support(q, q.size(3)) || !kernels_support(k) ||
      !kernels_support(v) || !multiplies_in_fp32(q) || std::max(q.size(2), k.size(2)) > kLongestSequence ||
      k.sizes() != v.sizes() || k.sizes() != at::IntArrayRef{q.size(0), q.size(1), k.size(2), q.size(3)}) {
    return std::nullopt;
  }
  // A model's heads are usually views of such rows, and then nothing is copied.
  const auto as_rows = [](const at::Tensor& x) { return x.transpose(1, 2).contiguous().flatten(2); };
  return Attention::apply(as_rows(q), std::optional(as_rows(k)), std::optional(as_rows(v)), q.size(1),
                          options.visibility, Weighting::with(options.scale, options.dropout))
      .unflatten(2, {q.size(1), q.size(3)})
      .transpose(1, 2);
}

}  // namespace dtrain::ops::cpu
