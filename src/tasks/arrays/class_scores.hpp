#pragma once

#include "dtrain/metrics/class_results.hpp"

namespace dtrain::tasks {

/// Counts the confusions of a classifier, for the metrics that need each class's counts in a whole dataset.
class ClassScores {
 public:
  /// A negative label is ignored, and a prediction of -1 is of no class.
  void add(std::span<const int64_t> labels, std::span<const int64_t> predictions);
  /// Returns and clears the counts. The results of several calls may be concatenated.
  std::string take() { return matrix_.take(); }
  /// Returns "f1" and "miou": the means over the classes that occur among the labels or the predictions.
  static Json metrics(std::string_view counts);
  /// Serves `Task::class_results`. Dense labels, which are on pixels or tokens, also get their IoU.
  static Json by_class(std::string_view counts, std::span<const std::string> names, bool is_dense);

 private:
  metrics::ConfusionMatrix matrix_;
};

}  // namespace dtrain::tasks
