#pragma once

#include "dtrain/metrics/class_results.hpp"

namespace dtrain::report {

/// Results for each class, named and put in order for a reader. The text and the page share it.
class ClassView {
 public:
  using Class = metrics::ClassResults::Class;
  using Cell = metrics::ConfusionMatrix::Cell;

  /// `results` must outlive the view.
  explicit ClassView(const metrics::ClassResults& results);

  [[nodiscard]] const metrics::ClassResults& results() const { return results_; }
  /// Returns the class with this label, or null for kNoClass.
  [[nodiscard]] const Class* find(int64_t label) const;
  /// A short name with no control characters, which no other class has. `label` may be kNoClass.
  [[nodiscard]] std::string name(int64_t label) const;

  /// The classes by their first score, the lowest first. Those without one come last.
  [[nodiscard]] const std::vector<const Class*>& weakest() const { return weakest_; }
  /// The cells off the diagonal, the commonest first.
  [[nodiscard]] const std::vector<Cell>& confusions() const { return confusions_; }
  /// A cell's share of its true class. NaN if the truth is no class.
  [[nodiscard]] double share(const Cell& cell) const;
  /// The labels of up to `most` classes for a matrix. If there are more, these are the classes of the
  /// commonest confusions, and those that are taken for each other stand together.
  [[nodiscard]] std::vector<int64_t> matrix_labels(size_t most) const;

  /// Returns words such as "5,000 samples of 10 classes".
  [[nodiscard]] std::string size_text() const;
  /// For a detector, a sentence on which detections the matrix counts. Otherwise "".
  [[nodiscard]] std::string thresholds_text() const;

 private:
  const metrics::ClassResults& results_;
  std::vector<std::string> names_;
  std::vector<const Class*> weakest_;
  std::vector<Cell> confusions_;
};

/// Returns a score's heading, such as "mask AP50" for mask_ap50.
std::string score_heading(const std::string& name);

/// Escapes the characters of a name that are invisible or reorder text, and cuts out its middle if it has
/// more than `most` characters.
std::string visible_name(std::string_view name, size_t most);

}  // namespace dtrain::report
