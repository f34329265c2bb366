#include "class_scores.hpp"

namespace dtrain::tasks {
namespace {

double f1_of(const metrics::ClassResults::Class& one) {
  return 2 * static_cast<double>(one.hits) / static_cast<double>(one.count + one.predicted);
}

double iou_of(const metrics::ClassResults::Class& one) {
  return static_cast<double>(one.hits) / static_cast<double>(one.count + one.predicted - one.hits);
}

}  // namespace

void ClassScores::add(std::span<const int64_t> labels, std::span<const int64_t> predictions) {
  // Neighbouring pixels are mostly alike, so a run of them is added at once.
  for (size_t begin = 0, end = 0; begin < labels.size(); begin = end) {
    while (end < labels.size() && labels[end] == labels[begin] && predictions[end] == predictions[begin]) {
      ++end;
    }
    if (labels[begin] < 0) continue;
    matrix_.add({.truth = labels[begin],
                 .predicted = predictions[begin],
                 .count = static_cast<int64_t>(end - begin)});
  }
}

Json ClassScores::metrics(std::string_view counts) {
  const auto results = metrics::ClassResults::of(metrics::ConfusionMatrix(counts), {});
  double f1 = 0;
  double iou = 0;
  for (const metrics::ClassResults::Class& one : results.classes) {
    f1 += f1_of(one);
    iou += iou_of(one);
  }
  const auto classes = static_cast<double>(results.classes.size());
  return {{"f1", f1 / classes}, {"miou", iou / classes}};
}

Json ClassScores::by_class(std::string_view counts, std::span<const std::string> names, bool is_dense) {
  auto results = metrics::ClassResults::of(metrics::ConfusionMatrix(counts), names);
  results.unit = is_dense ? "label" : "sample";
  results.score_names = {"accuracy", "precision", "f1"};
  if (is_dense) results.score_names.emplace_back("iou");
  for (metrics::ClassResults::Class& one : results.classes) {
    one.scores = {one.recall(), one.precision(), f1_of(one)};
    if (is_dense) one.scores.push_back(iou_of(one));
  }
  return results.to_json();
}

}  // namespace dtrain::tasks
