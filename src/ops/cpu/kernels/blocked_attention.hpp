// Attention in blocks (Dao et al. 2022). Only one block of scores exists at a time, and backward computes the
// scores again. A block has a row for each key and a column for each query, so the softmax sums whole
// vectors, and a head can have any size.
#pragma once

#include "elementwise.hpp"
#include "multiply.hpp"
#include "transpose.hpp"

namespace dtrain::ops::cpu::kernels {

/// A block of queries. `width` is `count` in whole vectors, and `keys` is how many keys any of them sees.
struct QueryBlock {
  int64_t first, count, width, keys;
};

/// A block of keys for a block of queries.
struct KeyBlock {
  int64_t first, count;
};

/// The two rows that forward keeps: each query's largest score, and the reciprocal of its softmax's sum.
static inline float* peaks_of(const Head& h, const QueryBlock& queries) {
  return row_of(h.kept, 0) + queries.first;
}
static inline float* shares_of(const Head& h, const QueryBlock& queries) {
  return row_of(h.kept, 1) + queries.first;
}

/// Takes `rows` rows of `width` floats from the front of the scratch memory.
static inline MutableMatrix take(float*& scratch, int64_t rows, int64_t width) {
  const MutableMatrix taken = {.values = scratch, .row_stride = width};
  scratch += rows * width;
  return taken;
}

static inline ConstMatrix rows_from(ConstMatrix matrix, int64_t row) {
  return {.values = row_of(matrix, row), .row_stride = matrix.row_stride};
}
static inline MutableMatrix rows_from(MutableMatrix matrix, int64_t row) {
  return {.values = row_of(matrix, row), .row_stride = matrix.row_stride};
}
static inline ConstMatrix readable(MutableMatrix matrix) { return {matrix.values, matrix.row_stride}; }
static inline StridedMatrix as_is(MutableMatrix matrix) { return {matrix.values, matrix.row_stride}; }

/// Copies rows times `factor` into rows of whole vectors, which end in zeros.
static inline ConstMatrix padded_copy(Rows shape, ConstMatrix in, float factor, MutableMatrix out) {
  for (int64_t i = 0; i < shape.count; ++i) {
    for_vectors(shape.width, [&](auto j) { store(row_of(out, i) + j.at, load(row_of(in, i), j) * factor); });
  }
  return readable(out);
}

/// Returns keys or values whose rows are close together, if several blocks of queries will read them.
static inline ConstMatrix near_rows(const Head& h, ConstMatrix rows, float*& scratch) {
  if (h.queries <= kQueryBlock) return rows;
  return padded_copy({.count = h.real_keys, .width = h.size}, rows, 1,
                     take(scratch, h.real_keys, in_whole_vectors(h.size)));
}

template <class Action>
static inline void for_query_blocks(const Head& h, Action action) {
  for (int64_t first = h.part * kQueryBlock; first < h.queries; first += h.parts * kQueryBlock) {
    const int64_t count = least(kQueryBlock, h.queries - first);
    action(QueryBlock{.first = first,
                      .count = count,
                      .width = in_whole_vectors(count),
                      .keys = h.causal ? least(first + count, h.real_keys) : h.real_keys});
  }
}

/// Computes out[keys, queries] = rows[keys, size] × columns[size, queries].
static inline void times_columns(const Head& h, const QueryBlock& queries, KeyBlock keys, ConstMatrix rows,
                                 MutableMatrix columns, MutableMatrix out, bool accumulate) {
  multiply_band({.m = keys.count,
                 .n = queries.width,
                 .k = h.size,
                 .a = {row_of(rows, keys.first), rows.row_stride},
                 .b = as_is(columns),
                 .c = out,
                 .accumulate = accumulate});
}

/// Adds the transpose of rows[keys, size], times block[keys, queries], to sums[size, queries]. The first
/// block of keys overwrites `sums`.
static inline void add_over_keys(const Head& h, const QueryBlock& queries, KeyBlock keys, ConstMatrix rows,
                                 MutableMatrix block, MutableMatrix sums) {
  multiply_band({.m = h.size,
                 .n = queries.width,
                 .k = keys.count,
                 .a = {row_of(rows, keys.first), 1, rows.row_stride},
                 .b = as_is(block),
                 .c = sums,
                 .accumulate = keys.first > 0});
}

/// Adds block[keys, queries] × rows[queries, size] to the keys' rows of `sums`.
static inline void add_over_queries(const QueryBlock& queries, KeyBlock keys, MutableMatrix block,
                                    MutableMatrix rows, MutableMatrix sums) {
  multiply_band({.m = keys.count,
                 .n = sums.row_stride,
                 .k = queries.count,
                 .a = as_is(block),
                 .b = as_is(rows),
                 .c = rows_from(sums, keys.first),
                 .accumulate = true});
}

/// Computes a block of scores with all masks applied. `columns` are the block's scaled queries.
static inline void compute_scores(const Head& h, const QueryBlock& queries, KeyBlock keys, ConstMatrix k,
                                  MutableMatrix columns, MutableMatrix scores) {
  const bool has_mask = h.mask.values != nullptr;
  if (has_mask) {
    transpose_strided<true>({.count = queries.count, .width = keys.count},
                            {row_of(h.mask, queries.first) + keys.first, h.mask.row_stride}, scores);
  }
  times_columns(h, queries, keys, k, columns, scores, has_mask);
  for (int64_t i = keys.count - 1; h.causal && i >= 0 && keys.first + i > queries.first; --i) {
    const auto hidden = static_cast<int32_t>(keys.first + i - queries.first);
    for (int32_t j = 0; j < hidden; j += kFloats) {
      float* at = row_of(scores, i) + j;
      store(at, indices() < hidden - j ? splat(-__builtin_inff()) : load(at));
    }
  }
}

/// Returns the indices, in the dropout mask, of one key's weights for a vector of queries.
static inline Unsigned weight_indices(const Head& h, int64_t first_query, int64_t key) {
  return (__builtin_bit_cast(Unsigned, indices()) * static_cast<uint32_t>(h.weights_per_query)) +
         static_cast<uint32_t>(h.first_weight + (first_query * h.weights_per_query) + key);
}

/// Turns a block of scores into weights that are not yet divided by their sum. The largest score so far is
/// taken off first, and when that rises, `totals` and `sums` are scaled down to match.
static inline void weigh(const Head& h, const QueryBlock& queries, KeyBlock keys, MutableMatrix scores,
                         MutableMatrix sums) {
  const HashedMask dropout = h.dropout;
  float* peaks = peaks_of(h, queries);
  float* totals = shares_of(h, queries);
  for (int64_t j = 0; j < queries.width; j += kFloats) {
    const Vector before = keys.first == 0 ? splat(-__FLT_MAX__) : load(peaks + j);
    Vector peak = before;
    for (int64_t i = 0; i < keys.count; ++i) {
      const Vector score = load(row_of(scores, i) + j);
      peak = score > peak ? score : peak;
    }
    Vector sum{};
    Unsigned index = weight_indices(h, queries.first + j, keys.first);
    for (int64_t i = 0; i < keys.count; ++i, index += 1) {
      const Vector weight = exp_of_negative(load(row_of(scores, i) + j) - peak);
      sum += weight;
      store(row_of(scores, i) + j, dropout.threshold == 0 ? weight : weight * mask_at(dropout, index));
    }
    if (keys.first > 0) {
      const Vector fall = exp_of_negative(before - peak);
      sum += load(totals + j) * fall;
      for (int64_t i = 0; i < h.size; ++i) store(row_of(sums, i) + j, load(row_of(sums, i) + j) * fall);
    }
    store(peaks + j, peak);
    store(totals + j, sum);
  }
}

/// Transposes a block's queries, and scales them.
static inline void scaled_columns(const Head& h, const QueryBlock& queries, MutableMatrix columns) {
  transpose_strided<true>({.count = queries.count, .width = h.size}, rows_from(h.q, queries.first), columns);
  padded_copy({.count = 1, .width = h.size * queries.width}, readable(columns), h.scale, columns);
}

static void attend_blocked(const Head& h, MutableMatrix out) {
  float* unused = h.scratch;
  const ConstMatrix k = near_rows(h, h.k, unused);
  const ConstMatrix v = near_rows(h, h.v, unused);
  for_query_blocks(h, [&](const QueryBlock& queries) {
    float* scratch = unused;
    const MutableMatrix columns = take(scratch, h.size, queries.width);
    const MutableMatrix sums = take(scratch, h.size, queries.width);
    const MutableMatrix scores = take(scratch, kKeyBlock, queries.width);
    scaled_columns(h, queries, columns);
    for (int64_t first = 0; first < queries.keys; first += kKeyBlock) {
      const KeyBlock keys{.first = first, .count = least(kKeyBlock, queries.keys - first)};
      compute_scores(h, queries, keys, k, columns, scores);
      weigh(h, queries, keys, scores, sums);
      add_over_keys(h, queries, keys, v, scores, sums);
    }
    for (int64_t j = 0; j < queries.width; j += kFloats) {
      // A query whose keys are all masked gets zeros, as in PyTorch.
      const Vector sum = load(shares_of(h, queries) + j);
      const Vector share = sum == 0 ? Vector{} : 1.0F / sum;
      store(shares_of(h, queries) + j, share);
      for (int64_t i = 0; i < h.size; ++i) store(row_of(sums, i) + j, load(row_of(sums, i) + j) * share);
    }
    transpose({.count = h.size, .width = queries.count}, readable(sums), rows_from(out, queries.first));
  });
}

/// Turns `scores` into the weights after dropout, and `gradients` from the weights' into the scores'.
/// `means` has each query's weighted mean of its weights' gradients.
static inline void weigh_backward(const Head& h, const QueryBlock& queries, KeyBlock keys, const float* means,
                                  MutableMatrix scores, MutableMatrix gradients) {
  const HashedMask dropout = h.dropout;
  for (int64_t j = 0; j < queries.width; j += kFloats) {
    const Vector peak = load(peaks_of(h, queries) + j);
    const Vector share = load(shares_of(h, queries) + j);
    const Vector mean = load(means + j);
    Unsigned index = weight_indices(h, queries.first + j, keys.first);
    for (int64_t i = 0; i < keys.count; ++i, index += 1) {
      const Vector weight = exp_of_negative(load(row_of(scores, i) + j) - peak) * share;
      const Vector kept = dropout.threshold == 0 ? weight : weight * mask_at(dropout, index);
      store(row_of(scores, i) + j, kept);
      store(row_of(gradients, i) + j, (kept * load(row_of(gradients, i) + j)) - (weight * mean));
    }
  }
}

/// Writes the gradients of all keys or values from the sums of those that are not padding.
static inline void write_key_gradients(const Head& h, MutableMatrix sums, MutableMatrix out) {
  for (int64_t i = 0; i < h.keys; ++i) {
    for_vectors(h.size, [&](auto j) {
      store(row_of(out, i), j, i < h.real_keys ? load(row_of(sums, i) + j.at) : Vector{});
    });
  }
}

static void attend_blocked_backward(const Head& h, const HeadGradients& g) {
  const int64_t row = in_whole_vectors(h.size);
  float* unused = h.scratch;
  const ConstMatrix k = near_rows(h, h.k, unused);
  const ConstMatrix v = near_rows(h, h.v, unused);
  const MutableMatrix dk = take(unused, h.real_keys, row);
  const MutableMatrix dv = take(unused, h.real_keys, row);
  __builtin_memset(dk.values, 0, 2 * h.real_keys * row * sizeof(float));
  for_query_blocks(h, [&](const QueryBlock& queries) {
    const Rows shape = {.count = queries.count, .width = h.size};
    float* scratch = unused;
    const MutableMatrix q_rows = take(scratch, queries.count, row);
    const MutableMatrix q_columns = take(scratch, h.size, queries.width);
    const MutableMatrix grad_rows = take(scratch, queries.count, row);
    const MutableMatrix grad_columns = take(scratch, h.size, queries.width);
    const MutableMatrix dq = take(scratch, h.size, queries.width);
    const MutableMatrix scores = take(scratch, kKeyBlock, queries.width);
    const MutableMatrix dscores = take(scratch, kKeyBlock, queries.width);
    transpose_strided<true>(shape, padded_copy(shape, rows_from(h.q, queries.first), h.scale, q_rows),
                            q_columns);
    transpose_strided<true>(shape, padded_copy(shape, rows_from(g.grad, queries.first), 1, grad_rows),
                            grad_columns);
    float means[kQueryBlock] = {};
    for (int64_t i = 0; i < queries.count; ++i) {
      Vector sum{};
      for_vectors(h.size, [&](auto j) {
        sum += load(row_of(grad_rows, i) + j.at) * load(row_of(g.out, queries.first + i), j);
      });
      means[i] = total(sum)[0];
    }
    for (int64_t first = 0; first < queries.keys; first += kKeyBlock) {
      const KeyBlock keys{.first = first, .count = least(kKeyBlock, queries.keys - first)};
      compute_scores(h, queries, keys, k, q_columns, scores);
      times_columns(h, queries, keys, v, grad_columns, dscores, /*accumulate=*/false);
      weigh_backward(h, queries, keys, means, scores, dscores);
      add_over_keys(h, queries, keys, k, dscores, dq);
      add_over_queries(queries, keys, dscores, q_rows, dk);
      add_over_queries(queries, keys, scores, grad_rows, dv);
      if (g.dmask.values == nullptr) continue;
      transpose({.count = keys.count, .width = queries.count}, readable(dscores),
                {row_of(g.dmask, queries.first) + first, g.dmask.row_stride});
    }
    padded_copy({.count = 1, .width = h.size * queries.width}, readable(dq), h.scale, dq);
    transpose({.count = h.size, .width = queries.count}, readable(dq), rows_from(g.dq, queries.first));
  });
  write_key_gradients(h, dk, g.dk);
  write_key_gradients(h, dv, g.dv);
}

}  // namespace dtrain::ops::cpu::kernels
