#pragma once

#include <optional>
#include <string>
#include <vector>

#include "dtrain/config/keys.hpp"

namespace dtrain::sampling {

/// The limit on the lanes of a step, each of which takes memory on every rank.
constexpr int64_t kMaxLanes = 1 << 16;

constexpr int64_t kMaxBuckets = 256;

/// The batch.* keys. At most one of `size`, `tokens` and `seconds` is set.
struct BatchConfig {
  std::optional<int64_t> size;
  std::optional<int64_t> tokens;
  std::optional<int64_t> seconds;
  std::optional<int64_t> quadratic;
  int64_t accumulate = 1;
  std::optional<int64_t> lanes;
  /// This is not a key. A run's plan sets it if scale.max_batch is less than all lanes' full batches, and the
  /// lanes then share a global batch of this size.
  std::optional<int64_t> shared;

  void declare(config::Keys& keys);

  /// The size of one lane's batch, in the unit that `unit` names, as set by the config key that `key` names.
  [[nodiscard]] int64_t budget() const { return tokens.value_or(seconds.value_or(size.value_or(0))); }
  [[nodiscard]] int64_t global_batch() const { return shared.value_or(lanes.value_or(1) * budget()); }
  [[nodiscard]] std::string_view unit() const;
  [[nodiscard]] std::string_view key() const;
  /// The most padded tokens or audio frames in a lane's batch, or nothing if the batch is counted in samples.
  [[nodiscard]] std::optional<int64_t> token_budget() const;
  /// How much of `token_budget` a sample of this length uses: its length, plus batch.quadratic's term.
  [[nodiscard]] double cost(int64_t length) const;
  /// How much of a batch a sample of this length takes, in the batch's unit.
  [[nodiscard]] double units(int64_t length) const;
  /// How many samples of this length fit in a lane's batch, or in a batch of `amount` units. The answer is at
  /// least one.
  [[nodiscard]] int64_t capacity(int64_t length) const { return capacity(length, budget()); }
  [[nodiscard]] int64_t capacity(int64_t length, int64_t amount) const;
};

struct BucketConfig {
  std::optional<int64_t> count;
  bool agree = true;
  /// Either the name of a rule for choosing the edges, or the edges themselves as a list of lengths.
  std::string edges = "optimal";
  std::optional<int64_t> min_length;
  std::optional<int64_t> max_length;

  void declare(config::Keys& keys);

  /// Parses the lengths that `edges` lists. The result is empty if `edges` names a rule.
  [[nodiscard]] std::vector<int64_t> listed_edges() const;
  /// Whether a sample of this length is within bucket.min_length and bucket.max_length, and so is trained on.
  [[nodiscard]] bool includes_length(int64_t length) const {
    return length >= min_length.value_or(length) && length <= max_length.value_or(length);
  }
};

}  // namespace dtrain::sampling
