#pragma once

#include "dtrain/metrics/detection.hpp"
#include "dtrain/tasks/task.hpp"

namespace dtrain {

struct DetectConfig {
  double min_score = 0.25;
  double overlap = 0.7;

  void declare(Keys& keys);
};

/// Scenes on the device, each in the top left corner of its canvas.
struct Shown {
  /// uint8 [batch, height, width, 3]
  at::Tensor pixels;
  std::vector<images::Size> frames;
  /// The rest are there only for a loss. `corners` are [batch, objects, 4], and `labels` [batch, objects].
  std::vector<int64_t> counts;
  at::Tensor corners;
  at::Tensor labels;
  /// uint8 [all objects end to end, height, width], for a model that learns masks.
  at::Tensor masks;
};

/// What a model finds in one scene, with the best first, in the pixels of its frame.
struct Sighting {
  std::vector<Detection> found;
  /// bool [found, height, width] on the device, from a model that learns masks.
  at::Tensor masks;
};

/// A model for task detect, with its own loss.
class Detector {
 public:
  virtual ~Detector() = default;

  [[nodiscard]] virtual torch::nn::Module& model() = 0;
  [[nodiscard]] virtual std::optional<std::string> capture_obstacle() const = 0;
  /// The sides of a canvas are multiples of this.
  [[nodiscard]] virtual int64_t grain() const { return 1; }
  [[nodiscard]] virtual bool learns_masks() const { return false; }
  /// Once there has been a loss, the names of its scalars.
  [[nodiscard]] virtual std::vector<std::string> scalar_names() const = 0;

  virtual Loss loss(const Shown& input, Dropout& dropout) = 0;
  /// In evaluation. If `loss` is not null, it gets that of the same scenes.
  virtual std::vector<Sighting> find(const Shown& input, double min_score, Loss* loss) = 0;
};

constexpr int64_t kMostDetectorScalars = 8;

std::unique_ptr<Detector> make_yolo_detector(const TaskSetup& setup);
std::unique_ptr<Detector> make_scripted_detector(const TaskSetup& setup);

/// From one row of four corners on the host.
inline Box box_between(const float* corners) {
  return {.left = corners[0],
          .top = corners[1],
          .width = corners[2] - corners[0],
          .height = corners[3] - corners[1]};
}

}  // namespace dtrain
