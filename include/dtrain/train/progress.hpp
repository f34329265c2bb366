#pragma once

#include <optional>
#include <string>
#include <vector>

#include "dtrain/core/files.hpp"
#include "dtrain/core/json.hpp"
#include "dtrain/sampling/sampler.hpp"

namespace dtrain {

/// What a run carries from one launch to the next, besides its config and its tensors. Nothing in it is per
/// rank.
struct Progress {
  struct Best {
    int64_t step = 0;
    double value = 0;
    /// The metric and the validation set. A value by others does not compare.
    std::string by;
  };

  Position position;
  std::vector<int64_t> bucket_edges;
  /// Of the training set.
  std::string fingerprint;
  std::optional<Best> best;
  /// With run.reproducible, gradients are summed in units of 2 to the minus this.
  int64_t fixed_point_bits = 32;

  /// Takes note of a validation at the present step, and says whether it is the best so far.
  bool note_validation(double value, bool higher_is_better, const std::string& by);
  [[nodiscard]] std::optional<int64_t> best_step() const {
    return best ? std::optional(best->step) : std::nullopt;
  }

  static Progress from_json(const Json& json);
  [[nodiscard]] Json to_json() const;
};

}  // namespace dtrain
