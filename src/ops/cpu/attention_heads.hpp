// Where the heads of a batch lie in its tensors, and how threads divide them.
#pragma once

#include "support.hpp"

namespace dtrain::ops::cpu {

/// One thread's task: a head of a sequence, or one part of that head's queries.
struct HeadPlace {
  int64_t sequence = 0, head = 0, part = 0;
};

/// Finds each head's matrix in a tensor.
class HeadMatrices {
 public:
  HeadMatrices() = default;

  /// The heads of `size` columns from `column` on, in a tensor of [batch, length, width] or a packed one. A
  /// further first axis holds a copy for each part.
  HeadMatrices(const at::Tensor& x, const Packing& packing, int64_t column, int64_t size)
      : values_(floats(x) + column),
        strides_{.sequence = x.stride(-3), .head = size, .part = x.dim() > 3 ? x.stride(0) : 0},
        row_(x.stride(-2)),
        offsets_(packing.is_packed() ? packing.offsets.const_data_ptr<int64_t>() : nullptr),
        shape_{.count = packing.is_packed() ? 0 : x.size(-2), .width = size} {}

  /// The heads of a tensor of [batch, heads, rows, columns].
  explicit HeadMatrices(const at::Tensor& x)
      : values_(floats(x)),
        strides_{.sequence = x.stride(0), .head = x.stride(1)},
        row_(x.stride(2)),
        shape_{.count = x.size(2), .width = x.size(3)} {}

  [[nodiscard]] int64_t rows(const HeadPlace& place) const {
    return offsets_ == nullptr ? shape_.count : offsets_[place.sequence + 1] - offsets_[place.sequence];
  }

  template <class Matrix = kernels::ConstMatrix>
  [[nodiscard]] Matrix at(const HeadPlace& place) const {
    const int64_t first =
        offsets_ == nullptr ? place.sequence * strides_.sequence : offsets_[place.sequence] * row_;
    return {values_ + first + (place.head * strides_.head) + (place.part * strides_.part), row_};
  }

  /// GCC drops calls to a function that only prefetches, as having no effect, unless it inlines them.
  [[gnu::always_inline]] void prefetch(const HeadPlace& place) const {
    const float* row = at(place).values;
    for (int64_t i = rows(place); i > 0; --i, row += row_) {
      for (int64_t j = 0; j < shape_.width; j += kernels::kWidthMultiple) __builtin_prefetch(row + j, 0, 2);
    }
  }

 private:
  float* values_ = nullptr;
  HeadPlace strides_;
  int64_t row_ = 0;
  const int64_t* offsets_ = nullptr;
  kernels::Rows shape_{};
};

/// Queries, keys and values, or their gradients. Without `v`, each row of `k` holds the values after the
/// keys. Without `k` too, each row of `q` holds all three.
struct Projections {
  at::Tensor q, k, v;

  [[nodiscard]] int64_t width() const { return q.size(-1) / (k.defined() ? 1 : 3); }
  [[nodiscard]] const at::Tensor& with_keys() const { return k.defined() ? k : q; }

  [[nodiscard]] Projections each(const std::function<at::Tensor(const at::Tensor&)>& change) const {
    return {.q = change(q), .k = k.defined() ? change(k) : k, .v = v.defined() ? change(v) : v};
  }
};

/// How the attention weights are scaled and dropped. `key` is the first sample's, with the salt applied.
struct Weighting {
  double scale = 1;
  double rate = 0;
  int64_t key = 0;
};

/// The attention heads of a batch. `queries` and `keys` count padding, even where the tensors are packed.
struct Heads {
  Projections inputs;
  int64_t count = 1;
  AttentionMask visibility;
  /// What is added to the scores, as [batch, heads, queries, keys], if anything.
  at::Tensor mask;
  Weighting weighting;
  /// What the kernel keeps for backward, for each sequence and head.
  at::Tensor kept;

  int64_t batch = visibility.queries.is_packed() ? visibility.queries.offsets.numel() - 1 : inputs.q.size(0);
  int64_t queries = visibility.queries.padded_length(inputs.q);
  int64_t keys = visibility.keys.padded_length(inputs.with_keys());
  int64_t size = inputs.width() / count;
  int64_t threads = threads_for(batch * queries * keys * inputs.width());

  /// The blocked kernel has a query in each element of a vector, which a few queries, as in decoding, would
  /// waste.
  [[nodiscard]] bool are_short() const {
    return (std::max(queries, keys) <= kernels::kQueryBlock || queries < kFusedWidth) &&
           size % kFusedWidth == 0 && !mask.defined();
  }
  [[nodiscard]] const kernels::AttentionKernels& kernel() const {
    return are_short() ? kernel_set().short_attention : kernel_set().blocked_attention;
  }
  [[nodiscard]] at::Tensor new_kept() const {
    return at::empty(
        {batch, count, are_short() ? queries : 2, round_up(are_short() ? keys : queries, kFusedWidth)},
        at::kFloat);
  }

  /// The heads in a tensor that is laid out like the output.
  [[nodiscard]] HeadMatrices in_output(const at::Tensor& y) const { return {y, visibility.queries, 0, size}; }

  /// The heads of the queries, the keys and the values, in tensors that are laid out like the inputs.
  [[nodiscard]] std::array<HeadMatrices, 3> in_projections(const Projections& all) const {
    const int64_t first_key = all.k.defined() ? 0 : all.width();
    return {in_output(all.q), HeadMatrices(all.with_keys(), visibility.keys, first_key, size),
            all.v.defined() ? HeadMatrices(all.v, visibility.keys, 0, size)
                            : HeadMatrices(all.with_keys(), visibility.keys, first_key + all.width(), size)};
  }

  /// Returns among how many threads each head's queries are divided, if the heads alone would leave some
  /// idle.
  [[nodiscard]] int64_t parts() const {
    if (batch * count % threads == 0) return 1;
    return std::min(ceil_div(2 * threads, batch * count), ceil_div(queries, kernels::kQueryBlock));
  }

  /// Runs `action` on each head of each sequence. A short head reads a little of each row, in a pattern that
  /// the CPU's prefetcher misses, so the next head's inputs and its part of `others` are prefetched.
  template <class Action>
  void for_each(std::vector<HeadMatrices> others, Action action) const {
    const kernels::Head common{.size = size,
                               .causal = visibility.causal,
                               .scale = static_cast<float>(weighting.scale),
                               .dropout = {.key = static_cast<uint64_t>(weighting.key),
                                           .threshold = DropoutMask::threshold_of(weighting.rate),
                                           .scale = static_cast<float>(1 / (1 - weighting.rate))},
                               .weights_per_query = keys,
                               .parts = parts()};
    const std::array<HeadMatrices, 3> qkv = in_projections(inputs);
    const HeadMatrices masks = mask.defined() ? HeadMatrices(mask) : HeadMatrices();
    const HeadMatrices kept_by_head(kept);
    others.insert(others.end(), {qkv[0], qkv[1], qkv[2], kept_by_head});
    if (std::max(queries, keys) > kernels::kQueryBlock) others.clear();
    const int64_t* lengths =
        visibility.lengths.defined() ? visibility.lengths.const_data_ptr<int64_t>() : nullptr;
    const int64_t room = (((4 * keys) + (5 * kernels::kQueryBlock)) * round_up(size, kFusedWidth)) +
                         (2 * kernels::kKeyBlock * kernels::kQueryBlock);
    const at::Tensor scratch = at::empty({threads, room}, at::kFloat);
    float* first_scratch = floats(scratch);
    const int64_t tasks = batch * count * common.parts;
    const auto place_of = [&](int64_t task) {
      const int64_t head = task / common.parts;
      return HeadPlace{.sequence = head / count, .head = head % count, .part = task % common.parts};
    };
    for_each_task(tasks, threads, [&](int64_t task, int64_t thread) {
      const HeadPlace next = place_of(std::min(task + 1, tasks - 1));
      for (const HeadMatrices& matrices : others) matrices.prefetch(next);
      const HeadPlace place = place_of(task);
      kernels::Head head = common;
      head.queries = qkv[0].rows(place);
      head.keys = qkv[1].rows(place);
      head.real_keys =
          lengths == nullptr ? head.keys : std::clamp<int64_t>(lengths[place.sequence], 1, head.keys);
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

}  // namespace dtrain::ops::cpu
