#pragma once

#include <cmath>
#include <functional>
#include <map>
#include <string>
#include <utility>

#include "dtrain/metrics/detection.hpp"

/// COCO's average precision and recall, as pycocotools computes them. `match` handles one image on any rank,
/// and `summarize` takes the results of all images in any order.
namespace dtrain::metrics::coco {

struct GroundTruth {
  Box box;
  /// The area in pixels that classes the object as small, medium or large.
  double area = 0;
  int64_t label = 0;
  bool crowd = false;
  /// As in VOC's protocol, finding a difficult object is no gain, and missing it is no loss.
  bool difficult = false;

  [[nodiscard]] bool is_ignored() const { return crowd || difficult; }
};

struct Image {
  /// Detections with equal scores are ranked by their image's id, and then by its dataset position.
  int64_t id = 0;
  int64_t position = 0;
  std::vector<GroundTruth> truths;
  /// The most detections of one class that are scored.
  int64_t max_detections = kMaxDetections;
};

/// Either the outcome of matching one detection, or a record that one ground-truth object exists.
struct MatchResult {
  int64_t label = 0;
  double score = 0;
  int64_t id = 0;
  int64_t position = 0;
  /// The detection's rank by score within its image and class, from 0. A ground-truth object has -1.
  int64_t rank = -1;
  /// These masks have one bit for each pair of an area range and an IoU threshold.
  uint64_t matched = 0;
  uint64_t ignored = 0;
};

/// Returns the IoU of a detection and a ground-truth object, given their indices in the image's lists.
using IouFunction = std::function<double(size_t found, size_t truth)>;

/// Matches an image's detections to its ground truth. If `overlap` is empty, the IoU of the boxes is used.
std::vector<MatchResult> match(const Image& image, std::span<const Detection> found,
                               const IouFunction& overlap = {});

/// Returns COCO's twelve metrics by name, in pycocotools' order. A metric with no ground truth is NaN.
std::vector<std::pair<std::string, double>> summarize(std::vector<MatchResult> results);

/// One class's part of "map" and of "map50". Both are NaN for a class with no ground truth.
struct AveragePrecision {
  double ap = NAN;
  double ap50 = NAN;
};

std::map<int64_t, AveragePrecision> summarize_classes(std::vector<MatchResult> results);

}  // namespace dtrain::metrics::coco
