#pragma once

#include "detector.hpp"
#include "dtrain/loader/scenes.hpp"
#include "dtrain/metrics/coco.hpp"

namespace dtrain {

/// Packs scenes into a Batch, from any thread, and unpacks them on the device.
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
  /// Samples on the least canvas that each needs, so that no answer depends on the rest of the batch.
  [[nodiscard]] std::vector<Stretch> stretches(const Batch& batch) const;
  /// Of a sample that is not augmented.
  [[nodiscard]] scenes::Placement placement(const Batch& batch, int64_t sample) const;

  /// These two are for a batch that is scored. The masks are uint8 [objects, height, width], crowds included.
  static coco::Picture truth(const Batch& batch, int64_t sample);
  static at::Tensor true_masks(const Batch& batch, int64_t sample);

 private:
  [[nodiscard]] images::Size canvas_for(std::span<const images::Size> frames) const;
  /// With grey pixels.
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
