#pragma once

#include <map>
#include <span>

#include "dtrain/core/json.hpp"

namespace dtrain::tasks {

/// Counts hits and misses by class, for the metrics that are means over the classes of a whole dataset.
class ClassScores {
 public:
  /// A negative label is ignored, and a negative prediction is of no class.
  void add(std::span<const int64_t> labels, std::span<const int64_t> predictions);
  /// Returns and clears the counts. The results of several calls may be concatenated.
  std::string take();
  /// Returns "f1" and "miou": the means over the classes that occur among the labels or the predictions.
  static Json metrics(std::string_view counts);

 private:
  struct Counts {
    int64_t hits = 0;
    int64_t labelled = 0;
    int64_t predicted = 0;
  };

  std::map<int64_t, Counts> by_class_;
};

}  // namespace dtrain::tasks
