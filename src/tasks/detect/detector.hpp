#pragma once

#include "dtrain/metrics/detection.hpp"
#include "dtrain/metrics/mask.hpp"
#include "dtrain/tasks/task.hpp"

namespace dtrain::tasks {

struct DetectConfig {
  double min_score = 0.25;
  int64_t max_objects = 3000;
  double overlap = 0.7;
  double aux_weight = 0.25;

  void declare(config::Keys& keys);
};

/// A detector's input on the device. Each image is in the top left corner of a canvas that fits them all.
struct DetectorInput {
  /// The canvases, uint8 [batch, height, width, 3]; and the size of the image on each.
  at::Tensor pixels;
  std::vector<images::Size> frames;
  /// The size of each image before it was scaled.
  std::vector<images::Size> sources;
  /// The targets, which only a loss needs: each image's number of objects, their boxes as
  /// [batch, objects, 4], and their classes as [batch, objects].
  std::vector<int64_t> counts;
  at::Tensor corners;
  at::Tensor labels;
  /// The masks of all images' objects, uint8 [objects, height, width], if the model learns masks.
  at::Tensor masks;
};

/// The objects that a model detects in one image, best first, in the pixel coordinates of the resized image.
struct ImageDetections {
  std::vector<metrics::Detection> detections;
  /// The detections' masks in the original image, if the model learns masks.
  std::vector<metrics::Mask> masks;
};

/// Which of a model's detections to keep: those of at least `min_score`, and at most `most[i]` in image i.
struct DetectionLimits {
  double min_score = 0;
  std::vector<int64_t> most;
};

/// A model for task detect, with its own loss.
class Detector {
 public:
  virtual ~Detector() = default;

  [[nodiscard]] virtual torch::nn::Module& model() = 0;
  [[nodiscard]] virtual std::optional<std::string> capture_obstacle() const = 0;
  /// The height and width of the model's input must be multiples of this.
  [[nodiscard]] virtual int64_t size_multiple() const { return 1; }
  [[nodiscard]] virtual bool learns_masks() const { return false; }
  /// Serves `Task::check_new_model`.
  virtual void check_classes() const {}
  /// The names of the loss's scalars, which may be unknown until `loss` has been called.
  [[nodiscard]] virtual std::vector<std::string> scalar_names() const = 0;

  virtual Loss loss(const DetectorInput& input, Dropout& dropout) = 0;
  /// Detects objects in evaluation mode. If `loss` is not null, it receives the loss on the same images.
  virtual std::vector<ImageDetections> detect(const DetectorInput& input, const DetectionLimits& limits,
                                              Loss* loss) = 0;
};

constexpr int64_t kMaxDetectorScalars = 8;

/// Whether the model is the built-in YOLO or an exported one, and not TorchScript.
bool is_yolo(const TaskSetup& setup);
std::unique_ptr<Detector> make_yolo_detector(const TaskSetup& setup);
std::unique_ptr<Detector> make_scripted_detector(const TaskSetup& setup);

/// Makes a Box from four floats on the host: left, top, right and bottom.
inline Box box_from_corners(const float* corners) {
  return {.left = corners[0],
          .top = corners[1],
          .width = corners[2] - corners[0],
          .height = corners[3] - corners[1]};
}

}  // namespace dtrain::tasks
