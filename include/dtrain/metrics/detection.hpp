#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "dtrain/core/box.hpp"

namespace dtrain::metrics {

/// COCO scores at most this many detections in an image.
constexpr int64_t kMaxDetections = 100;
/// Nearly all detections are scored, because low-scoring ones can only raise the average precision.
constexpr double kMinScore = 0.001;

struct Detection {
  Box box;
  int64_t label = 0;
  double score = 0;
};

/// Intersection over union, from areas. As in COCO, against a crowd the union is the detection's own area.
inline double iou(double shared, double found, double truth, bool crowd) {
  return shared > 0 ? shared / (crowd ? found : found + truth - shared) : 0;
}

inline double iou(const Box& found, const Box& truth, bool crowd = false) {
  return iou(found.intersection(truth).area(), found.area(), truth.area(), crowd);
}

/// `ranked` must be sorted by descending score. Keeps up to `most` of them, and drops each whose IoU
/// with a kept detection of the same class is above `max_iou`.
std::vector<Detection> non_max_suppression(std::span<const Detection> ranked, double max_iou,
                                           int64_t most = kMaxDetections);

}  // namespace dtrain::metrics
