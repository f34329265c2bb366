#include "yolo_loss.hpp"

#include <ATen/ATen.h>

#include <numbers>

namespace dtrain::tasks {
namespace {

constexpr int64_t kCellsPerObject = 10;
constexpr double kBoxWeight = 7.5;
constexpr double kClassWeight = 0.5;
constexpr double kEdgeWeight = 1.5;
constexpr double kEpsilon = 1e-7;

/// Boxes with one contiguous tensor for each edge, which makes arithmetic on them several times as fast.
struct Edges {
  explicit Edges(const at::Tensor& corners) {
    const at::Tensor by_edge = corners.movedim(-1, 0).contiguous();
    left = by_edge[0];
    top = by_edge[1];
    right = by_edge[2];
    bottom = by_edge[3];
  }

  [[nodiscard]] at::Tensor width() const { return right - left; }
  [[nodiscard]] at::Tensor height() const { return bottom - top; }

  at::Tensor left, top, right, bottom;
};

at::Tensor box_iou(const Edges& a, const Edges& b) {
  const at::Tensor intersection = (at::minimum(a.right, b.right) - at::maximum(a.left, b.left)).clamp_min(0) *
                                  (at::minimum(a.bottom, b.bottom) - at::maximum(a.top, b.top)).clamp_min(0);
  return intersection / (((a.width() * a.height()) + kEpsilon) + (b.width() * b.height()) - intersection);
}

/// The complete IoU loss of Zheng et al. (2020).
at::Tensor complete_iou_loss(const Edges& a, const Edges& b) {
  const at::Tensor iou_loss = 1 - box_iou(a, b);
  const at::Tensor center_distance =
      ((a.left + a.right - b.left - b.right).square() + (a.top + a.bottom - b.top - b.bottom).square()) / 4;
  const at::Tensor diagonal = (at::maximum(a.right, b.right) - at::minimum(a.left, b.left)).square() +
                              (at::maximum(a.bottom, b.bottom) - at::minimum(a.top, b.top)).square();
  const auto aspect = [](const Edges& box) { return at::atan2(box.width(), box.height() + kEpsilon); };
  const at::Tensor aspect_term = ((aspect(a) - aspect(b)) * (2 / std::numbers::pi)).square();
  return iou_loss + (center_distance / (diagonal + kEpsilon)) +
         (aspect_term * (aspect_term / (iou_loss + aspect_term + kEpsilon)).detach());
}

/// Each cell's assigned object and its target class score, as [batch, cells]. Background cells score 0.
struct Assignment {
  at::Tensor object;
  at::Tensor score;
};

/// Task-aligned assignment (Feng et al. 2021): each object is assigned the cells inside it that already
/// classify and locate it best. The intermediate tensors are [batch, objects, cells].
Assignment assign(const models::Yolo::Output& output, const at::Tensor& predicted, const at::Tensor& corners,
                  const at::Tensor& labels) {
  const at::NoGradGuard no_grad;
  const Edges truth(corners.unsqueeze(2));
  // Widen an object that is smaller than a cell, or it might contain no cell's centre.
  const auto holds = [&](const at::Tensor& low, const at::Tensor& high, int64_t axis) {
    return (output.centers.select(1, axis).contiguous() - ((low + high) / 2)).abs_() <=
           ((high - low) / 2).clamp_min(output.finest_stride / 2);
  };
  const at::Tensor inside = holds(truth.left, truth.right, 0) & holds(truth.top, truth.bottom, 1);
  // A padding box has no area, so it overlaps nothing.
  const at::Tensor overlap = box_iou(truth, Edges(predicted.unsqueeze(1))) * inside;
  const at::Tensor class_score = output.logits.transpose(1, 2).contiguous().sigmoid().sqrt_().gather(
      1, labels.clamp_min(0).unsqueeze(2).expand_as(overlap));
  const at::Tensor alignment = class_score * overlap.pow(3).square_();
  const at::Tensor threshold =
      std::get<0>(alignment.topk(std::min(kCellsPerObject, alignment.size(2)), 2)).amin(2, true);
  const at::Tensor chosen = (alignment >= threshold) & (alignment > 0);

  // A cell that several objects choose is assigned to the object that its predicted box overlaps most.
  const at::Tensor object = std::get<1>((overlap * chosen).max(1, true));
  const at::Tensor assigned =
      chosen & (object == at::arange(labels.size(1), labels.options()).view({1, -1, 1}));
  const at::Tensor kept = alignment * assigned;
  const at::Tensor scale = (overlap * assigned).amax(2, true) / kept.amax(2, true).clamp_min(1e-30);
  return {.object = object.squeeze(1), .score = (kept * scale).sum(1)};
}

}  // namespace

Loss yolo_loss(const models::Yolo::Output& output, const at::Tensor& corners, const at::Tensor& labels) {
  const at::Tensor predicted = output.corners();
  const auto [object, score] = assign(output, predicted, corners, labels);
  const at::Tensor targets = corners.gather(1, object.unsqueeze(2).expand_as(predicted));

  const at::Tensor is_class =
      labels.gather(1, object).unsqueeze(2) == at::arange(output.logits.size(2), labels.options());
  const at::Tensor classes = at::binary_cross_entropy_with_logits(
      output.logits, is_class * score.unsqueeze(2), {}, {}, at::Reduction::Sum);
  const at::Tensor boxes = (complete_iou_loss(Edges(predicted), Edges(targets)) * score).sum();

  // The distribution focal loss (Li et al. 2020) splits each true distance between its two nearest bins.
  const at::Tensor distances =
      at::cat({output.centers - targets.slice(2, 0, 2), targets.slice(2, 2) - output.centers}, 2) /
      output.strides;
  const at::Tensor bins = at::arange(models::Yolo::kBins, predicted.options());
  const at::Tensor to_bins = distances.clamp(0, models::Yolo::kBins - 1).unsqueeze(3) - bins;
  const at::Tensor bin_weights = to_bins.abs_().neg_().add_(1).clamp_min_(0);
  const at::Tensor edges = (output.edges * bin_weights.mul_(score.unsqueeze(2).unsqueeze(3))).sum() / -4;

  const at::Tensor parts = at::stack({boxes * kBoxWeight, classes * kClassWeight, edges * kEdgeWeight});
  return {.sum = parts.sum(), .count = score.sum(1).clamp_min(1).sum(), .scalars = parts.detach().unbind()};
}

}  // namespace dtrain::tasks
