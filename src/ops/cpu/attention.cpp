
#include "support.hpp"

namespace dtrain::ops::cpu {
namespace {

/// How the attention weights are masked, scaled and dropped. `key` is the first sample's, with the salt
/// applied.
struct Weighting {
  int64_t heads = 1;
  bool causal = false;
  double scale = 1;
  double rate = 0;
  int64_t key = 0;

  static Weighting with(int64_t heads, bool causal, double scale, const DropoutMask& mask) {
    return {.heads = heads,
            .causal = causal,
            .scale = scale,
            .rate = mask.rate,
            .key = mask.rate > 0 ? *mask.key.const_data_ptr<int64_t>() ^ mask.salt : 0};
  }

  void save(Context* context) const {
    context->saved_data["heads"] = std::tuple(heads, causal);
    context->saved_data["weights"] = std::tuple(scale, rate, key);
  }
  static Weighting load(Context* context) {
    return std::make_from_tuple<Weighting>(
        std::tuple_cat(context->saved_data["heads"].to<std::tuple<int64_t, bool>>(),
                       context->saved_data["weights"].to<std::tuple<double, double, int64_t>>()));
  }
};

/// One thread's task: a head of a sequence, or one part of that head's queries.
struct HeadPlace {
  int64_t sequence, head, part;
};

/// Finds each head's matrix in a tensor.
class HeadMatrices {
 public:
  HeadMatrices() = default;

  /// The heads of `size` columns from `column` on, in a tensor of [batch, length, width]. A further first
  /// axis holds a copy for each part.
  static HeadMatrices side_by_side(const at::Tensor& x, int64_t column, int64_t size) {
    return {floats(x) + column,
            {.sequence = x.stride(-3), .head = size, .part = x.dim() > 3 ? x.stride(0) : 0},
            x.stride(-2)};
  }
  /// The heads of a tensor of [batch, heads, rows, columns], which may be undefined.
  static HeadMatrices stacked(const at::Tensor& x) {
    if (!x.defined()) return {};
    return {floats(x), {.sequence = x.stride(0), .head = x.stride(1), .part = 0}, x.stride(2)};
  }

  template <class Matrix = kernels::ConstMatrix>
  [[nodiscard]] Matrix at(const HeadPlace& place) const {
    return {values_ + (place.sequence * strides_.sequence) + (place.head * strides_.head) +
                (place.part * strides_.part),
            row_};
  }

 private:
  HeadMatrices(float* values, HeadPlace strides, int64_t row)
      : values_(values), strides_(strides), row_(row) {}

  float* values_ = nullptr;
  HeadPlace strides_{};
  int64_t row_ = 0;
};

/// Prefetches a batch's sequences. A short head reads a little of each row, in a pattern that the CPU's
/// prefetcher misses, so each head prefetches its share of the next sequence.
struct SequencePrefetcher {
  SequencePrefetcher(const at::Tensor& batch, int64_t heads)
      : values(floats(batch)), stride(batch.stride(0)), share(batch.size(1) * batch.stride(1) / heads) {}

  /// GCC drops calls to a function that only prefetches, as having no effect, unless it inlines them.
  [[gnu::always_inline]] void fetch(int64_t sequence, int64_t head) const {
    const float* from = values + (sequence * stride) + (head * share);
    for (int64_t i = 0; i < share; i += kernels::kWidthMultiple) __builtin_prefetch(from + i, 0, 2);
  }

  const float* values;
  int64_t stride, share;
};

/// Queries, keys and values, or their gradients. Without `v`, each row of `k` holds the values after the
/// keys. Without `k` too, each row of `q` holds all three.
struct Projections {
  at::Tensor q, k, v;

  [[nodiscard]] int64_t width() const { return q.size(-1) / (k.defined() ? 1 : 3); }
  [[nodiscard]] const at::Tensor& with_keys() const { return k.defined() ? k : q; }

  [[nodiscard]] std::array<HeadMatrices, 3> by_head(int64_t size) const {
    const int64_t first_key = k.defined() ? 0 : width();
    return {HeadMatrices::side_by_side(q, 0, size), HeadMatrices::side_by_side(with_keys(), first_key, size),
            v.defined() ? HeadMatrices::side_by_side(v, 0, size)
                        : HeadMatrices::side_by_side(with_keys(), first_key + width(), size)};
  }

  [[nodiscard]] Projections each(const std::function<at::Tensor(const at::Tensor&)>& change) const {
    return {.q = change(q), .k = k.defined() ? change(k) : k, .v = v.defined() ? change(v) : v};
  }
};

/// The attention heads of a batch.
struct Heads {
  Projections inputs;
  at::Tensor mask, lengths;
  /// What the kernel keeps for backward, for each sequence and head.
  at::Tensor kept;
  Weighting weighting;
  int64_t batch = inputs.q.size(0);
  int64_t queries = inputs.q.size(1);
  int64_t keys = inputs.with_keys().size(1);
  int64_t size = inputs.width() / weighting.heads;
  int64_t threads = threads_for(batch * queries * keys * inputs.width());

  [[nodiscard]] bool are_short() const {
    return std::max(queries, keys) <= kernels::kQueryBlock && size % kFusedWidth == 0 && !mask.defined();
  }
  [[nodiscard]] const kernels::AttentionKernels& kernel() const {
    return are_short() ? kernel_set().short_attention : kernel_set().blocked_attention;
  }
  [[nodiscard]] at::Tensor new_kept() const {
    return at::empty({batch, weighting.heads, are_short() ? queries : 2,
                      round_up(are_short() ? keys : queries, kFusedWidth)},
                     at::kFloat);
  }

  /// Returns among how many threads each head's queries are divided, if the heads alone would leave some
  /// idle.
  [[nodiscard]] int64_t parts() const {
    const int64_t heads = batch * weighting.heads;
    if (heads % threads == 0) return 1;
    return std::min(ceil_div(2 * threads, heads), ceil_div(queries, kernels::kQueryBlock));
  }

  /// Runs `action` on each head of each sequence. `others` are further tensors that it uses, to prefetch.
  void for_each(std::vector<at::Tensor> others,
                const std::function<void(const kernels::Head&, const HeadPlace&)>& action) const {
    others.insert(others.end(), {inputs.q, inputs.k, inputs.v, kept});
    std::vector<SequencePrefetcher> prefetchers;
    for (const at::Tensor& tensor : others) {
      if (tensor.defined() && are_short()) prefetchers.emplace_back(tensor, weighting.heads);
    }
    const kernels::Head common{.queries = queries,
                               .keys = keys,
                               .size = size,
                               .causal = weighting.causal,
                               .scale = static_cast<float>(weighting.scale),
                               .dropout = {.key = static_cast<uint64_t>(weighting.key),
                                           .threshold = DropoutMask::threshold_of(weighting.rate),
                                           .scale = static_cast<float>(1 / (1 - weighting.rate))},
                               .parts = parts()};
    const std::array<HeadMatrices, 3> qkv = inputs.by_head(size);
    const HeadMatrices masks = HeadMatrices::stacked(mask);
    const HeadMatrices kept_by_head = HeadMatrices::stacked(kept);
    const int64_t* real_keys = lengths.defined() ? lengths.const_data_ptr<int64_t>() : nullptr;
    const int64_t room = (((4 * keys) + (5 * kernels::kQueryBlock)) * round_up(size, kFusedWidth)) +
                         (2 * kernels::kKeyBlock * kernels::kQueryBlock);
    const at::Tensor scratch = at::empty({threads, room}, at::kFloat);
    float* first_scratch = floats(scratch);
    for_each_task(batch * weighting.heads * common.parts, threads, [&](int64_t task, int64_t thread) {
      const HeadPlace place{.sequence = task / common.parts / weighting.heads,
                            .head = task / common.parts % weighting.heads,
                            .part = task % common.parts};
      if (place.sequence + 1 < batch) {
        for (const SequencePrefetcher& tensor : prefetchers) tensor.fetch(place.sequence + 1, place.head);
      }
      kernels::Head head = common;
      head.real_keys = real_keys == nullptr ? keys : std::clamp<int64_t>(real_keys[place.sequence], 1, keys);
      head.q = qkv[0].at(place);
      head.k = qkv[1].at(place);
      head.v = qkv[2].at(place);
      head.mask = masks.at(place);
      head.dropout.key += static_cast<uint64_t>(place.sequence) * DropoutMask::kSampleStride;
      head.first_weight = place.head * queries * keys;
      head.kept = kept_by_head.at<kernels::MutableMatrix>(place);
      head.part = place.part;
      head.scratch = first_scratch + (thread * room);
      action(head, place);
    });
  }
};

struct Attention : torch::autograd::Function<Attention> {
  using Optional = std::optional<at::Tensor>;

  /// `mask` is added to the scores, and is [batch, heads, queries, keys].
  static at::Tensor forward(Context* context, const at::Tensor& q, const Optional& k, const Optional& v,
                            const Optional& mask, const AttentionMask& visibility,
                            const Weighting& weighting) {
    Heads heads{.inputs = {.q = q, .k = k.value_or(at::Tensor()), .v = v.value_or(at::Tensor())},
                .mask = mask.value_or(at::Tensor()),
                .lengths = visibility.lengths.defined() ? visibility.lengths.contiguous() : at::Tensor(),
                .weighting = weighting};
    heads.kept = heads.new_kept();
    const at::Tensor y = at::empty({heads.batch, heads.queries, heads.inputs.width()}, q.options());
    const HeadMatrices out = HeadMatrices::side_by_side(y, 0, heads.size);
    heads.for_each({y}, [&](const kernels::Head& head, const HeadPlace& place) {
      heads.kernel().forward(head, out.at<kernels::MutableMatrix>(place));
    });
    context->save_for_backward({q, heads.inputs.k, heads.inputs.v, heads.mask, heads.lengths, heads.kept, y});
    weighting.save(context);
    return y;
  }

  static Gradients backward(Context* context, const Gradients& grad_outputs) {
    const Gradients saved = context->get_saved_variables();
    const Heads heads{.inputs = {.q = saved[0], .k = saved[1], .v = saved[2]},
                      .mask = saved[3],
                      .lengths = saved[4],
                      .kept = saved[5],
                      .weighting = Weighting::load(context)};
    const at::Tensor grad = grad_outputs[0].contiguous();
    // Each part of a head adds to the gradient of every key, so each has gradients of its own.
    const int64_t parts = heads.parts();
    Projections gradients = heads.inputs.each([&](const at::Tensor& x) {
      return parts == 1 ? at::empty(x.sizes(), x.options())
                        : x.new_zeros({parts, x.size(0), x.size(1), x.size(2)});
    });
    const bool trains_mask = heads.mask.defined() && heads.mask.requires_grad();
    const at::Tensor dmask = trains_mask ? at::zeros(heads.mask.sizes(), grad.options()) : at::Tensor();
    const HeadMatrices out = HeadMatrices::side_by_side(saved[6], 0, heads.size);
    const HeadMatrices dout = HeadMatrices::side_by_side(grad, 0, heads.size);
    const HeadMatrices dmasks = HeadMatrices::stacked(dmask);
    const std::array<HeadMatrices, 3> dqkv = gradients.by_head(heads.size);
    heads.for_each({grad, gradients.q, gradients.k, gradients.v},
                   [&](const kernels::Head& head, const HeadPlace& place) {
                     using Matrix = kernels::MutableMatrix;
                     heads.kernel().backward(head, {.out = out.at(place),
                                                    .grad = dout.at(place),
                                                    .dq = dqkv[0].at<Matrix>(place),
                                                    .dk = dqkv[1].at<Matrix>(place),
                                                    .dv = dqkv[2].at<Matrix>(place),
                                                    .dmask = dmasks.at<Matrix>(place)});
                   });
    if (parts > 1) gradients = gradients.each([](const at::Tensor& x) { return x.sum(0); });
    return {gradients.q, gradients.k, gradients.v, dmask, {}, {}};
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

at::Tensor attend(const Projections& given, const at::Tensor& mask, const AttentionMask& visibility,
                  const Weighting& weighting) {
  const auto optional = [](const at::Tensor& x) { return x.defined() ? std::optional(x) : std::nullopt; };
  const Projections inputs = given.each(with_whole_rows);
  return Attention::apply(inputs.q, optional(inputs.k), optional(inputs.v), optional(mask), visibility,
                          weighting)
      .to(matmul_dtype(given.q));
}

at::Tensor attend_with_usual_scale(const Projections& inputs, int64_t heads, const AttentionMask& visibility,
                                   const DropoutMask& dropout) {
  const int64_t size = inputs.width() / heads;
  return attend(inputs, {}, visibility,
                Weighting::with(heads, visibility.causal, 1 / std::sqrt(static_cast<double>(size)), dropout));
}

/// Returns a mask of booleans or numbers as what is added to scores of this shape, with no more copies of it
/// than its rows need.
at::Tensor added_to_scores(const at::Tensor& mask, at::IntArrayRef shape) {
  const at::Tensor numbers =
      mask.is_floating_point() ? mask : at::zeros(mask.sizes(), at::kFloat).masked_fill_(~mask, -INFINITY);
  return with_whole_rows(numbers.expand(at::infer_size(mask.sizes(), shape.slice(3)))).expand(shape);
}

}  // namespace

std::optional<at::Tensor> self_attention(const at::Tensor& qkv, int64_t heads,
                                         const AttentionMask& visibility, const DropoutMask& dropout) {
  if (!suits_kernel(qkv, qkv.size(1), dropout)) return std::nullopt;
  return attend_with_usual_scale({.q = qkv}, heads, visibility, dropout);
}

std::optional<at::Tensor> attention(const at::Tensor& q, const at::Tensor& kv, int64_t heads,
                                    const AttentionMask& visibility, const DropoutMask& dropout) {
  if (!suits_kernel(q, kv.size(1), dropout) || !kernels_accept(kv)) return std::nullopt;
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
  // A model's heads are usually views of such rows, and then nothing is copied.
  const auto as_rows = [](const at::Tensor& x) { return x.transpose(1, 2).flatten(2); };
  return attend(Projections{.q = q, .k = k, .v = v}.each(as_rows),
                mask.defined() ? added_to_scores(mask, scores) : mask, options.visibility,
                Weighting::with(q.size(1), options.visibility.causal, options.scale, options.dropout))
      .unflatten(2, {q.size(1), q.size(3)})
      .transpose(1, 2);
}

}  // namespace dtrain::ops::cpu
