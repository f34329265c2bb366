#pragma once

#include "detector.hpp"
#include "dtrain/loader/scenes.hpp"
#include "dtrain/metrics/coco.hpp"

namespace dtrain {

/// Packs images and their objects into a Batch, from any thread, and unpacks the Batch on the device.
class SceneBatcher {
 public:
  SceneBatcher(const TaskSetup& setup, const Detector& detector);

  [[nodiscard]] const scenes::Composer& composer() const { return composer_; }
  [[nodiscard]] Batch collate(const Samples& samples, const Collation& how) const;
  [[nodiscard]] Batch collate_inputs(std::span<const Inputs> samples) const;

  struct Stretch {
    int64_t first = 0;
    Shown shown;
  };

  [[nodiscard]] Shown shown(const Batch& batch, Range samples) const;
  /// Splits a batch into runs of samples on their own smallest canvas, so no result depends on the others.
  [[nodiscard]] std::vector<Stretch> stretches(const Batch& batch) const;
  /// Where a sample's image lies on its canvas, if the sample is not augmented.
  [[nodiscard]] scenes::Placement placement(const Batch& batch, int64_t sample) const;

  /// The ground truth of a batch made with `Collation::scored`. Masks are uint8 [objects, height, width], and
  /// include crowd regions.
  static coco::Picture truth(const Batch& batch, int64_t sample);
  static at::Tensor true_masks(const Batch& batch, int64_t sample);

 private:
  [[nodiscard]] images::Size canvas_for(std::span<const images::Size> frames) const;
  /// A batch whose canvases hold only the padding colour.
  [[nodiscard]] Batch blank(std::span<const images::Size> frames, std::span<const images::Size> sources,
                            const Collation& how) const;
  void add_targets(std::span<const scenes::Scene> layouts, const Collation& how, Batch& batch) const;
  void add_truths(std::span<const scenes::Scene> layouts, const Collation& how, Batch& batch) const;

  scenes::Composer composer_;
  int64_t classes_;
  int64_t grain_;
  bool with_masks_;
  size_t most_tiles_;
};

}  // namespace dtrain
