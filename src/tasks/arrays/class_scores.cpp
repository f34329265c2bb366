#include "class_scores.hpp"

#include <array>
#include <cstring>
#include <utility>

namespace dtrain::tasks {
namespace {

/// A class, and its three counts.
using ClassRecord = std::array<int64_t, 4>;

}  // namespace

void ClassScores::add(std::span<const int64_t> labels, std::span<const int64_t> predictions) {
  for (size_t i = 0; i < labels.size(); ++i) {
    if (labels[i] < 0) continue;
    Counts& counts = by_class_[labels[i]];
    ++counts.labelled;
    if (predictions[i] == labels[i]) ++counts.hits;
    if (predictions[i] >= 0) ++by_class_[predictions[i]].predicted;
  }
}

std::string ClassScores::take() {
  std::string bytes;
  for (const auto& [id, counts] : std::exchange(by_class_, {})) {
    const ClassRecord record = {id, counts.hits, counts.labelled, counts.predicted};
    bytes.append(reinterpret_cast<const char*>(record.data()), sizeof record);
  }
  return bytes;
}

Json ClassScores::metrics(std::string_view counts) {
  std::map<int64_t, Counts> totals;
  for (size_t at = 0; at < counts.size(); at += sizeof(ClassRecord)) {
    ClassRecord record{};
    std::memcpy(record.data(), &counts[at], sizeof record);
    Counts& total = totals[record[0]];
    total = {.hits = total.hits + record[1],
             .labelled = total.labelled + record[2],
             .predicted = total.predicted + record[3]};
  }
  double f1 = 0;
  double iou = 0;
  for (const auto& [id, total] : totals) {
    const auto hits = static_cast<double>(total.hits);
    const auto either = static_cast<double>(total.labelled + total.predicted);
    f1 += 2 * hits / either;
    iou += hits / (either - hits);
  }
  const auto classes = static_cast<double>(totals.size());
  return {{"f1", f1 / classes}, {"miou", iou / classes}};
}

}  // namespace dtrain::tasks
