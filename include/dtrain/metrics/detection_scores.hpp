#pragma once

#include "dtrain/metrics/class_results.hpp"
#include "dtrain/metrics/coco.hpp"

namespace dtrain::metrics {

/// In a detector's confusion matrix, a detection needs this IoU with an object.
constexpr double kConfusionIou = 0.5;

/// Returns a cell with a count of 1 for each outcome in an image. Detections under `min_score` are left out.
/// The others first take the objects of their own class, exactly as for AP50, and then any other that is
/// free. What remains on either side is paired with kNoClass. Crowds and difficult objects do not count, nor
/// do the detections that match them.
std::vector<ConfusionMatrix::Cell> confusion_of(const coco::Image& image, std::span<const Detection> found,
                                                double min_score);

/// What a validation records of a detector's images, on each rank and then for all of them.
struct DetectionNotes {
  /// The matches by box, and those by mask, which are empty for a model without masks.
  std::vector<coco::MatchResult> boxes;
  std::vector<coco::MatchResult> masks;
  ConfusionMatrix confusion;

  /// Returns and clears the notes.
  std::string take();
  /// Joins the results of any number of calls of `take`, concatenated in any order.
  static DetectionNotes join(std::string_view taken);

  /// Returns each class's AP, and its recall and precision in `confusion`, which was counted at `min_score`.
  [[nodiscard]] ClassResults by_class(double min_score, std::span<const std::string> names) const;
};

}  // namespace dtrain::metrics
