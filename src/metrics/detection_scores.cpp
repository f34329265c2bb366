#include "dtrain/metrics/detection_scores.hpp"

#include <array>
#include <utility>

#include "dtrain/core/bytes.hpp"

namespace dtrain::metrics {
namespace {

/// The numbers of box matches, of mask matches and of the matrix's bytes, which follow in that order.
using NoteSizes = std::array<size_t, 3>;

/// The detections that take part in the matrix, best first.
std::vector<Detection> confident_detections(std::span<const Detection> found, double min_score,
                                            int64_t most_of_a_class) {
  std::vector<Detection> ranked(found.begin(), found.end());
  std::ranges::stable_sort(ranked, std::greater(), &Detection::score);
  std::map<int64_t, int64_t> counts;
  std::vector<Detection> kept;
  for (const Detection& one : ranked) {
    if (one.score >= min_score && ++counts[one.label] <= most_of_a_class) kept.push_back(one);
  }
  return kept;
}

/// The index of the object that `one` overlaps most, among those that `may_take` allows. As in pycocotools,
/// a tie goes to the later object.
std::optional<size_t> closest_object(const Detection& one, std::span<const coco::GroundTruth> truths,
                                     const std::function<bool(size_t)>& may_take) {
  std::optional<size_t> best;
  double least = kConfusionIou;
  for (size_t i = 0; i < truths.size(); ++i) {
    if (!may_take(i)) continue;
    const double overlap = iou(one.box, truths[i].box, truths[i].crowd);
    if (overlap < least) continue;
    least = overlap;
    best = i;
  }
  return best;
}

}  // namespace

std::vector<ConfusionMatrix::Cell> confusion_of(const coco::Image& image, std::span<const Detection> found,
                                                double min_score) {
  const std::vector<coco::GroundTruth>& truths = image.truths;
  std::vector<bool> is_free(truths.size());
  for (size_t i = 0; i < truths.size(); ++i) is_free[i] = !truths[i].is_ignored();
  std::vector<ConfusionMatrix::Cell> cells;
  const auto take = [&](size_t truth, int64_t predicted) {
    is_free[truth] = false;
    cells.push_back({.truth = truths[truth].label, .predicted = predicted, .count = 1});
  };

  std::vector<Detection> wrong;
  for (const Detection& one : confident_detections(found, min_score, image.max_detections)) {
    const auto counts = [&](size_t i) { return truths[i].label == one.label && is_free[i]; };
    const auto excuses = [&](size_t i) { return truths[i].label == one.label && truths[i].is_ignored(); };
    if (const auto truth = closest_object(one, truths, counts)) {
      take(*truth, one.label);
    } else if (!closest_object(one, truths, excuses)) {
      wrong.push_back(one);
    }
  }
  for (const Detection& one : wrong) {
    if (const auto truth = closest_object(one, truths, [&](size_t i) -> bool { return is_free[i]; })) {
      take(*truth, one.label);
    } else {
      cells.push_back({.truth = kNoClass, .predicted = one.label, .count = 1});
    }
  }
  for (size_t i = 0; i < truths.size(); ++i) {
    if (is_free[i]) take(i, kNoClass);
  }
  return cells;
}

std::string DetectionNotes::take() {
  const std::string cells = confusion.take();
  const NoteSizes sizes = {boxes.size(), masks.size(), cells.size()};
  std::string bytes(as_text(bytes_of(sizes)));
  for (std::vector<coco::MatchResult>* matches : {&boxes, &masks}) {
    bytes += as_text(bytes_of_elements(std::exchange(*matches, {})));
  }
  return bytes + cells;
}

DetectionNotes DetectionNotes::join(std::string_view taken) {
  DetectionNotes all;
  std::string cells;
  const auto read = [&](auto& value) {
    taken.copy(reinterpret_cast<char*>(&value), sizeof value);
    taken.remove_prefix(sizeof value);
  };
  for (NoteSizes sizes{}; !taken.empty(); taken.remove_prefix(sizes[2])) {
    read(sizes);
    for (size_t i = 0; i < sizes[0]; ++i) read(all.boxes.emplace_back());
    for (size_t i = 0; i < sizes[1]; ++i) read(all.masks.emplace_back());
    cells += taken.substr(0, sizes[2]);
  }
  all.confusion = ConfusionMatrix(cells);
  return all;
}

ClassResults DetectionNotes::by_class(double min_score, std::span<const std::string> names) const {
  ClassResults results = ClassResults::of(confusion, names);
  results.unit = "object";
  results.thresholds = ClassResults::Thresholds{.min_score = min_score, .min_iou = kConfusionIou};
  const auto add_precisions = [&](const std::string& prefix, std::vector<coco::MatchResult> matches) {
    results.score_names.insert(results.score_names.end(), {prefix + "ap", prefix + "ap50"});
    std::map<int64_t, coco::AveragePrecision> by_label = coco::summarize_classes(std::move(matches));
    for (ClassResults::Class& one : results.classes) {
      one.scores.insert(one.scores.end(), {by_label[one.label].ap, by_label[one.label].ap50});
    }
  };
  add_precisions("", boxes);
  if (!masks.empty()) add_precisions("mask_", masks);
  results.score_names.insert(results.score_names.end(), {"recall", "precision"});
  for (ClassResults::Class& one : results.classes) {
    one.scores.insert(one.scores.end(), {one.recall(), one.precision()});
  }
  return results;
}

}  // namespace dtrain::metrics
