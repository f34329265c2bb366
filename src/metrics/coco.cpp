#include "dtrain/metrics/coco.hpp"

#include <array>
#include <cmath>
#include <limits>
#include <map>
#include <optional>
#include <tuple>

namespace dtrain::metrics::coco {
namespace {

constexpr int kThresholds = 10;
constexpr int kRecallLevels = 101;
enum AreaRange : uint8_t { kAll, kSmall, kMedium, kLarge, kRanges };

// The IoU thresholds must round exactly as pycocotools' np.linspace does, since an IoU of just 0.6 is common.
double threshold_of(int index) {
  return index == kThresholds - 1 ? 0.95 : (index * ((0.95 - 0.5) / (kThresholds - 1))) + 0.5;
}

bool has_size(double area, int range) {
  constexpr std::array<std::pair<double, double>, kRanges> kAreas = {
      {{0, 1e10}, {0, 32 * 32}, {32 * 32, 96 * 96}, {96 * 96, 1e10}}};
  return area >= kAreas.at(range).first && area <= kAreas.at(range).second;
}

uint64_t bit_of(int range, int threshold) { return uint64_t{1} << ((range * kThresholds) + threshold); }

/// Matches the detections of one class in one image to the ground-truth objects of that class.
struct ClassMatcher {
  struct Entry {
    MatchResult result;
    double area = 0;
    /// The detection's IoU with each object in `truths`.
    std::vector<double> overlaps;
  };

  /// Returns the free object with the highest IoU of at least `least`. Objects that count beat ignored ones.
  [[nodiscard]] std::optional<size_t> best_match(const Entry& entry, int range, double least,
                                                 const std::vector<bool>& taken) const {
    std::optional<size_t> best;
    for (const bool counting : {true, false}) {
      for (size_t i = 0; i < truths.size(); ++i) {
        if (counts(i, range) != counting || (taken[i] && !truths[i].is_ignored()) ||
            entry.overlaps[i] < least) {
          continue;
        }
        least = entry.overlaps[i];
        best = i;
      }
      if (best) break;
    }
    return best;
  }

  void match_all(int range, int threshold) {
    const uint64_t bit = bit_of(range, threshold);
    std::vector<bool> taken(truths.size());
    for (Entry& entry : entries) {
      const std::optional<size_t> found = best_match(entry, range, threshold_of(threshold), taken);
      if (found) {
        taken[*found] = true;
        entry.result.matched |= bit;
      }
      if (found ? !counts(*found, range) : !has_size(entry.area, range)) entry.result.ignored |= bit;
    }
  }

  [[nodiscard]] bool counts(size_t truth, int range) const {
    return !truths[truth].is_ignored() && has_size(truths[truth].area, range);
  }

  std::vector<GroundTruth> truths;
  std::vector<size_t> truth_indices;
  std::vector<Entry> entries;
};

/// One of COCO's twelve metrics: its area range, its range of IoU thresholds, and its detections per image.
struct Metric {
  const char* name = "";
  bool is_recall = false;
  int range = kAll;
  int first = 0;
  int last = kThresholds - 1;
  int64_t max_detections = std::numeric_limits<int64_t>::max();
};

/// Computes a metric for one class at one IoU threshold. `results` must be sorted by descending score.
std::optional<double> value_of(const Metric& metric, std::span<const MatchResult> results, int threshold) {
  const uint64_t bit = bit_of(metric.range, threshold);
  double truths = 0;
  double detections = 0;
  // The precision just after each true positive.
  std::vector<double> precisions;
  for (const MatchResult& one : results) {
    if ((one.ignored & bit) != 0 || one.rank >= metric.max_detections) continue;
    ++(one.rank < 0 ? truths : detections);
    if ((one.matched & bit) == 0) continue;
    precisions.push_back(static_cast<double>(precisions.size() + 1) / detections);
  }
  if (truths == 0) return std::nullopt;
  if (metric.is_recall) return static_cast<double>(precisions.size()) / truths;

  double total = 0;
  double best = 0;
  size_t hits = precisions.size();
  for (int level = kRecallLevels - 1; level >= 0; --level) {
    while (hits > 0 && static_cast<double>(hits) / truths >= level * 0.01) {
      best = std::max(best, precisions[--hits]);
    }
    total += best;
  }
  return total / kRecallLevels;
}

/// Sorts the results, and returns those of each class, by descending score.
std::vector<std::span<const MatchResult>> sort_into_classes(std::vector<MatchResult>& results) {
  std::ranges::sort(results, {}, [](const MatchResult& one) {
    return std::tuple(one.label, -one.score, one.id, one.position, one.rank);
  });
  std::vector<std::span<const MatchResult>> classes;
  for (auto first = results.begin(); first != results.end();) {
    const auto last = std::ranges::upper_bound(results, first->label, {}, &MatchResult::label);
    classes.emplace_back(first, last);
    first = last;
  }
  return classes;
}

}  // namespace

std::vector<MatchResult> match(const Image& image, std::span<const Detection> found,
                               const IouFunction& overlap) {
  std::map<int64_t, ClassMatcher> matchers;
  std::vector<MatchResult> results;
  for (size_t index = 0; index < image.truths.size(); ++index) {
    const GroundTruth& truth = image.truths[index];
    matchers[truth.label].truths.push_back(truth);
    matchers[truth.label].truth_indices.push_back(index);
    MatchResult& own = results.emplace_back(MatchResult{.label = truth.label});
    for (int range = 0; range < kRanges; ++range) {
      if (truth.is_ignored() || !has_size(truth.area, range)) {
        own.ignored |= bit_of(range + 1, 0) - bit_of(range, 0);
      }
    }
  }
  std::multimap<double, size_t, std::greater<>> ranked;
  for (size_t index = 0; index < found.size(); ++index) ranked.emplace(found[index].score, index);
  for (const auto& [score, index] : ranked) {
    const Detection& one = found[index];
    ClassMatcher& matcher = matchers[one.label];
    const int64_t rank = std::ssize(matcher.entries);
    if (rank == image.max_detections) continue;
    matcher.entries.push_back(
        {.result =
             {.label = one.label, .score = score, .id = image.id, .position = image.position, .rank = rank},
         .area = one.box.area()});
    for (const size_t truth_index : matcher.truth_indices) {
      const GroundTruth& truth = image.truths[truth_index];
      matcher.entries.back().overlaps.push_back(overlap ? overlap(index, truth_index)
                                                        : iou(one.box, truth.box, truth.crowd));
    }
  }
  for (auto& [label, matcher] : matchers) {
    for (int i = 0; i < kRanges * kThresholds; ++i) matcher.match_all(i / kThresholds, i % kThresholds);
    for (const ClassMatcher::Entry& entry : matcher.entries) results.push_back(entry.result);
  }
  return results;
}

std::vector<std::pair<std::string, double>> summarize(std::vector<MatchResult> results) {
  constexpr std::array<Metric, 12> kMetrics = {{
      {.name = "map"},
      {.name = "map50", .last = 0},
      {.name = "map75", .first = 5, .last = 5},
      {.name = "map_small", .range = kSmall},
      {.name = "map_medium", .range = kMedium},
      {.name = "map_large", .range = kLarge},
      {.name = "mar_1", .is_recall = true, .max_detections = 1},
      {.name = "mar_10", .is_recall = true, .max_detections = 10},
      {.name = "mar_100", .is_recall = true},
      {.name = "mar_small", .is_recall = true, .range = kSmall},
      {.name = "mar_medium", .is_recall = true, .range = kMedium},
      {.name = "mar_large", .is_recall = true, .range = kLarge},
  }};
  const std::vector<std::span<const MatchResult>> classes = sort_into_classes(results);
  std::vector<std::pair<std::string, double>> named;
  for (const Metric& metric : kMetrics) {
    double total = 0;
    double count = 0;
    for (const std::span<const MatchResult> of_class : classes) {
      for (int threshold = metric.first; threshold <= metric.last; ++threshold) {
        const std::optional<double> value = value_of(metric, of_class, threshold);
        total += value.value_or(0);
        count += value ? 1 : 0;
      }
    }
    named.emplace_back(metric.name, count > 0 ? total / count : NAN);
  }
  return named;
}

std::map<int64_t, AveragePrecision> summarize_classes(std::vector<MatchResult> results) {
  std::map<int64_t, AveragePrecision> by_label;
  for (const std::span<const MatchResult> of_class : sort_into_classes(results)) {
    const auto at = [&](int threshold) { return value_of({}, of_class, threshold).value_or(NAN); };
    double total = 0;
    for (int threshold = 0; threshold < kThresholds; ++threshold) total += at(threshold);
    by_label[of_class.front().label] = {.ap = total / kThresholds, .ap50 = at(0)};
  }
  return by_label;
}

}  // namespace dtrain::metrics::coco
