
#include "attention_heads.hpp"

namespace dtrain::ops::cpu {
namespace {

struct Attention : torch::autograd::Function<Attention> {
  using Optional = std::optional<at::Tensor>;
  enum Saved : uint8_t { kQ, kK, kV, kMask, kKept, kOutput, kLengths, kQueryOffsets, kKeyOffsets };

  // `heads` already holds the tensors, but autograd tracks only those that are arguments.
  static at::Tensor forward(Context* context, const at::Tensor& q, const Optional& /*k*/,
                            const Optional& /*v*/, const Optional& /*mask*/, const Heads& heads) {
    const at::Tensor y = at::empty({q.size(0), q.size(1), heads.inputs.width()}, q.options());
    const HeadMatrices out = heads.in_output(y);
    heads.for_each({out}, [&](const kernels::Head& head, const HeadPlace& place) {
      heads.kernel().forward(head, out.at<kernels::MutableMatrix>(place));
    });
    const AttentionMask& visibility = heads.visibility;
    context->save_for_backward({q, heads.inputs.k, heads.inputs.v, heads.mask, heads.kept,
                                heads.are_short() ? at::Tensor() : y, visibility.lengths,
                                visibility.queries.offsets, visibility.keys.offsets});
    context->saved_data["visibility"] = std::tuple(visibility.causal, heads.queries, heads.keys);
    context->saved_data["weighting"] =
        std::tuple(heads.weighting.scale, heads.weighting.rate, heads.weighting.key);
    return y;
  }

  static Heads saved_heads(Context* context, const Gradients& saved) {
    const auto [causal, queries, keys] =
        context->saved_data["visibility"].to<std::tuple<bool, int64_t, int64_t>>();
    const auto [scale, rate, key] =
        context->saved_data["weighting"].to<std::tuple<double, double, int64_t>>();
    return {.inputs = {.q = saved[kQ], .k = saved[kK], .v = saved[kV]},
            .count = saved[kKept].size(1),
            .visibility = {.lengths = saved[kLengths],
                           .causal = causal,
                           .queries = {.offsets = saved[kQueryOffsets], .length = queries},
                           .keys = {.offsets = saved[kKeyOffsets], .length = keys}},
            .mask = saved[kMask],
            .weighting = {.scale = scale, .rate = rate, .key = key},
            .kept = saved[kKept]};
  }

  static Gradients backward(Context* context, const Gradients& grad_outputs) {
    const Gradients saved = context->get_saved_variables();
    const Heads heads = saved_heads(context, saved);
    const at::Tensor grad = grad_outputs[0].contiguous();
    // Each part of a head adds to the gradient of every key, so each has gradients of its own.
    const int64_t parts = heads.parts();
    Projections gradients = heads.inputs.each([&](const at::Tensor& x) {
      return parts == 1 ? at::empty(x.sizes(), x.options())
                        : x.new_zeros({parts, x.size(0), x.size(1), x.size(2)});
    });
    const bool trains_mask = heads.mask.defined() && heads.mask.requires_grad();
    const at::Tensor dmask = trains_mask ? at::zeros(heads.mask.sizes(), grad.options()) : at::Tensor();
    const HeadMatrices dmasks = trains_mask ? HeadMatrices(dmask) : HeadMatrices();
    const HeadMatrices out = heads.are_short() ? HeadMatrices() : heads.in_output(saved[kOutput]);
    const HeadMatrices dout = heads.in_output(grad);
    const std::array<HeadMatrices, 3> dqkv = heads.in_projections(gradients);
    heads.for_each({dout, dqkv[0], dqkv[1], dqkv[2]}, [&](const kernels::Head& head, const HeadPlace& place) {
      using Matrix = kernels::MutableMatrix;
      heads.kernel().backward(head, {.out = out.at(place),
                                     .grad = dout.at(place),
                                     .dq = dqkv[0].at<Matrix>(place),
                                     .dk = dqkv[1].at<Matrix>(place),
                                     .dv = dqkv[2].at<Matrix>(place),
                                     .dmask = dmasks.at<Matrix>(place)});
    });
    if (parts > 1) gradients = gradients.each([](const at::Tensor& x) { return x.sum(0); });
    return {gradients.q, gradients.k, gradients.v, dmask, {}};
  }
};

/// Returns `x` in fp32 with no gaps within its rows. A KV cache, or a split of a tensor, has gaps only
/// between.
at::Tensor with_whole_rows(const at::Tensor& x) {
  return x.scalar_type() == at::kFloat && x.stride(-1) == 1 ? x : as_floats(x);
}

/// Whether the kernel suits these queries. In bf16, ATen's fused attention gains more on long sequences from
/// the CPU's bf16 instructions, but it cannot drop weights.
bool suits_kernel(const at::Tensor& q, int64_t keys, const DropoutMask& dropout) {
  constexpr int64_t kLongestInBf16 = 128;
  return kernels_accept(q) && (matmul_dtype(q) == at::kFloat || dropout.rate > 0 || keys <= kLongestInBf16);
}

/// ATen is faster where decoding has a few queries and a long cache of keys.
bool is_long_decoding(int64_t queries, int64_t keys, const DropoutMask& dropout) {
  constexpr int64_t kLongCache = 128;
  return !at::GradMode::is_enabled() && queries < kFusedWidth / 2 && keys > kLongCache && dropout.rate == 0;
}

/// The options' dense mask must be in fp32, and have the shape of the scores.
at::Tensor attend(const Projections& given, int64_t count, const AttentionOptions& options) {
  const DropoutMask& dropout = options.dropout;
  Heads heads{.inputs = given.each(with_whole_rows),
              .count = count,
              .visibility = options.visibility,
              .mask = options.dense_mask,
              .weighting = {.scale = options.scale, .rate = dropout.rate, .key = salted_key(dropout)}};
  if (at::Tensor& lengths = heads.visibility.lengths; lengths.defined()) lengths = lengths.contiguous();
  heads.kept = heads.new_kept();
  const auto optional = [](const at::Tensor& x) { return x.defined() ? std::optional(x) : std::nullopt; };
  return Attention::apply(heads.inputs.q, optional(heads.inputs.k), optional(heads.inputs.v),
                          optional(heads.mask), heads)
      .to(matmul_dtype(given.q));
}

at::Tensor attend_with_usual_scale(const Projections& inputs, int64_t heads, const AttentionMask& visibility,
                                   const DropoutMask& dropout) {
  const int64_t size = inputs.width() / heads;
  return attend(
      inputs, heads,
      {.visibility = visibility, .scale = 1 / std::sqrt(static_cast<double>(size)), .dropout = dropout});
}

/// Returns a mask of booleans or numbers as what is added to scores of this shape, with no more copies of it
/// than its rows need.
at::Tensor added_to_scores(const at::Tensor& mask, at::IntArrayRef shape) {
  const at::Tensor numbers = aten::mask_in_numbers(mask, at::kFloat);
  return with_whole_rows(numbers.expand(at::infer_size(mask.sizes(), shape.slice(3)))).expand(shape);
}

}  // namespace

bool takes_packed_rows(c10::Device device) {
  return device.is_cpu() && kernels::selected() != nullptr &&
         device::Autocast::matmul_dtype(device) == at::kFloat;
}

std::optional<at::Tensor> self_attention(const at::Tensor& qkv, int64_t heads,
                                         const AttentionMask& visibility, const DropoutMask& dropout) {
  if (!suits_kernel(qkv, qkv.size(1), dropout)) return std::nullopt;
  return attend_with_usual_scale({.q = qkv}, heads, visibility, dropout);
}

std::optional<at::Tensor> attention(const at::Tensor& q, const at::Tensor& kv, int64_t heads,
                                    const AttentionMask& visibility, const DropoutMask& dropout) {
  if (!suits_kernel(q, kv.size(1), dropout) || !kernels_accept(kv)) return std::nullopt;
  if (!visibility.keys.is_packed() && is_long_decoding(q.size(1), kv.size(1), dropout)) return std::nullopt;
  return attend_with_usual_scale({.q = q, .k = kv}, heads, visibility, dropout);
}

std::optional<at::Tensor> scaled_attention(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v,
                                           const AttentionOptions& options) {
  const std::array<int64_t, 4> scores = {q.size(0), q.size(1), q.size(2), k.size(2)};
  const at::Tensor& mask = options.dense_mask;
  if (!suits_kernel(q, k.size(2), options.dropout) || !kernels_accept(k) || !kernels_accept(v) ||
      k.sizes() != v.sizes() || k.sizes() != at::IntArrayRef{q.size(0), q.size(1), k.size(2), q.size(3)} ||
      (mask.defined() && !at::is_expandable_to(mask.sizes(), scores))) {
    return std::nullopt;
  }
  if (is_long_decoding(q.size(2), k.size(2), options.dropout)) return std::nullopt;
  // A model's heads are usually views of such rows, and then nothing is copied.
  const auto as_rows = [](const at::Tensor& x) { return x.transpose(1, 2).flatten(2); };
  AttentionOptions in_numbers = options;
  if (mask.defined()) in_numbers.dense_mask = added_to_scores(mask, scores);
  return attend(Projections{.q = q, .k = k, .v = v}.each(as_rows), q.size(1), in_numbers)
      .unflatten(2, {q.size(1), q.size(3)})
      .transpose(1, 2);
}

}  // namespace dtrain::ops::cpu
