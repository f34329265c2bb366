#pragma once

#include "detector.hpp"
#include "dtrain/loader/detection.hpp"
#include "dtrain/metrics/coco.hpp"

namespace dtrain::tasks {

/// Packs images and their objects into a Batch, from any thread, and unpacks the Batch on the device.
class DetectionBatcher {
 public:
  DetectionBatcher(const TaskSetup& setup, const Detector& detector);

  [[nodiscard]] const loader::detection::LayoutBuilder& layout_builder() const { return layout_builder_; }
  [[nodiscard]] Batch collate(const Samples& samples, const Collation& how) const;
  [[nodiscard]] Batch collate_inputs(std::span<const Inputs> samples) const;

  struct SubBatch {
    int64_t first = 0;
    DetectorInput input;
  };

  [[nodiscard]] DetectorInput detector_input(const Batch& batch, Range samples) const;
  /// Splits a batch into runs of samples on their own smallest canvas, so no result depends on the others.
  [[nodiscard]] std::vector<SubBatch> split_by_canvas(const Batch& batch) const;
  /// Where a sample's image lies on its canvas, if the sample is not augmented.
  [[nodiscard]] loader::detection::Placement placement(const Batch& batch, int64_t sample) const;

  /// The ground truth of a batch made with `Collation::scored`, in the original image and with crowd regions.
  static metrics::coco::Image ground_truth(const Batch& batch, int64_t sample);
  static std::vector<metrics::Mask> true_masks(const Batch& batch, int64_t sample);

 private:
  [[nodiscard]] images::Size canvas_for(std::span<const images::Size> frames) const;
  /// A batch whose canvases hold only the padding colour.
  [[nodiscard]] Batch blank_batch(std::span<const images::Size> frames, std::span<const images::Size> sources,
                                  const Collation& how) const;
  void add_targets(std::span<const loader::detection::FrameLayout> layouts, const Collation& how,
                   Batch& batch) const;
  void add_ground_truth(std::span<const loader::detection::FrameLayout> layouts, Batch& batch) const;

  loader::detection::LayoutBuilder layout_builder_;
  int64_t classes_;
  int64_t size_multiple_;
  bool with_masks_;
  size_t max_tiles_;
};

}  // namespace dtrain::tasks
