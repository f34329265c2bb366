#include <ATen/ATen.h>

#include "detector.hpp"
#include "dtrain/loader/detection.hpp"
#include "dtrain/models/user_yolo.hpp"
#include "yolo_loss.hpp"

namespace dtrain::tasks {
namespace {

/// Non-maximum suppression gets only this many of an image's best (cell, class) pairs for each that it may
/// keep.
constexpr int64_t kCandidatesPerDetection = 30;

/// The loss and the non-maximum suppression of any YOLO.
class YoloDetector : public Detector {
 public:
  explicit YoloDetector(const TaskSetup& setup) : config_(setup.own.get<DetectConfig>()) {}

  [[nodiscard]] std::vector<std::string> scalar_names() const override {
    std::vector<std::string> names = {"box_loss", "class_loss", "edge_loss"};
    if (has_auxiliary_head()) names.emplace_back("aux_loss");
    return names;
  }

  /// An auxiliary head has its own assignment. Its loss is divided by the main head's count, since a step
  /// divides once for all its lanes.
  Loss loss(const DetectorInput& input, Dropout& dropout) override {
    const std::vector<models::Yolo::Output> outputs = heads(input, dropout);
    Loss total = yolo_loss(outputs.back(), input.corners, input.labels);
    if (outputs.size() == 1) return total;
    const at::Tensor auxiliary =
        yolo_loss(outputs.front(), input.corners, input.labels).sum * config_.aux_weight;
    total.sum = total.sum + auxiliary;
    total.scalars.push_back(auxiliary.detach());
    return total;
  }

  std::vector<ImageDetections> detect(const DetectorInput& input, const DetectionLimits& limits,
                                      Loss* loss) override {
    Dropout none;
    const models::Yolo::Output output = heads(input, none).back();
    if (loss != nullptr) *loss = yolo_loss(output, input.corners, input.labels);
    const int64_t classes = output.logits.size(2);
    const at::Tensor all = output.logits.flatten(1);
    const auto [logits, pairs] =
        all.topk(std::min(kCandidatesPerDetection * std::ranges::max(limits.most), all.size(1)), 1);
    const at::Tensor cells = at::div(pairs, classes, "floor").unsqueeze(2).expand({-1, -1, 4});
    const at::Tensor corners = output.corners().gather(1, cells).cpu();
    const at::Tensor scores = logits.sigmoid().cpu();
    const at::Tensor labels = pairs.cpu() % classes;

    std::vector<ImageDetections> results;
    for (int64_t image = 0; image < scores.size(0); ++image) {
      std::vector<metrics::Detection> ranked;
      const int64_t first = image * scores.size(1);
      for (int64_t i = first;
           i < first + std::min(kCandidatesPerDetection * limits.most[image], scores.size(1)); ++i) {
        const metrics::Detection one{.box = box_from_corners(corners.const_data_ptr<float>() + (4 * i)),
                                     .label = labels.const_data_ptr<int64_t>()[i],
                                     .score = scores.const_data_ptr<float>()[i]};
        if (one.score >= limits.min_score && std::isfinite(one.box.area())) ranked.push_back(one);
      }
      results.push_back(
          {.detections = metrics::non_max_suppression(ranked, config_.overlap, limits.most[image])});
    }
    return results;
  }

 private:
  /// Each head's output, with the main one last. `images` is [batch, height, width, 3], from 0 to 1.
  virtual std::vector<models::Yolo::Output> forward(const at::Tensor& images, Dropout& dropout) const = 0;
  [[nodiscard]] virtual bool has_auxiliary_head() const { return false; }

  std::vector<models::Yolo::Output> heads(const DetectorInput& input, Dropout& dropout) const {
    return forward(input.pixels.to(at::kFloat).div_(255), dropout);
  }

  DetectConfig config_;
};

class BuiltInYolo final : public YoloDetector {
 public:
  explicit BuiltInYolo(const TaskSetup& setup) : YoloDetector(setup) {
    at::Generator random = weight_generator(setup.seed);
    model_ = std::make_shared<models::Yolo>(setup.model.sizes(), setup.data.target().ids, random);
  }

  [[nodiscard]] torch::nn::Module& model() override { return *model_; }
  [[nodiscard]] std::optional<std::string> capture_obstacle() const override { return std::nullopt; }
  [[nodiscard]] int64_t size_multiple() const override { return models::Yolo::kSizeMultiple; }

 private:
  std::vector<models::Yolo::Output> forward(const at::Tensor& images, Dropout& dropout) const override {
    return {model_->forward(images, dropout)};
  }

  std::shared_ptr<models::Yolo> model_;
};

class ExportedYolo final : public YoloDetector {
 public:
  explicit ExportedYolo(const TaskSetup& setup)
      : YoloDetector(setup), yolo_(setup.load_user_model(), setup.data.target().ids) {
    const int64_t canvas = round_up(setup.image.size, yolo_.size_multiple());
    for (const int64_t side : yolo_.fixed_size()) {
      if (side == 0 || side >= canvas) continue;
      const int64_t fitting = side - (side % yolo_.size_multiple());
      throw InputError(
          "{} takes only images of its example's size, {}, but image.size {} makes a canvas of {}. Export it "
          "with an example of that size{}.",
          yolo_.model().file(), side, setup.image.size, canvas,
          fitting > 0 ? fmt::format(", or give --image.size {}", fitting) : "");
    }
    if (!yolo_.has_auxiliary_head() &&
        setup.own.get<DetectConfig>().aux_weight != DetectConfig().aux_weight) {
      throw InputError("loss.aux_weight is for a model with two heads, but {} returns one. Leave it out.",
                       yolo_.model().file());
    }
  }

  [[nodiscard]] torch::nn::Module& model() override { return yolo_.model(); }
  [[nodiscard]] std::optional<std::string> capture_obstacle() const override {
    return yolo_.model().capture_obstacle();
  }
  [[nodiscard]] int64_t size_multiple() const override { return yolo_.size_multiple(); }

 private:
  /// A graph that takes only one size gets more of the grey canvas.
  std::vector<models::Yolo::Output> forward(const at::Tensor& images, Dropout& dropout) const override {
    const auto [height, width] = yolo_.fixed_size();
    if (height <= images.size(1) && width <= images.size(2)) return yolo_.forward(images, dropout);
    const std::array<int64_t, 6> padding = {0, 0,
                                            0, std::max<int64_t>(width - images.size(2), 0),
                                            0, std::max<int64_t>(height - images.size(1), 0)};
    return yolo_.forward(at::constant_pad_nd(images, padding, loader::detection::kPadValue / 255.0), dropout);
  }

  [[nodiscard]] bool has_auxiliary_head() const override { return yolo_.has_auxiliary_head(); }

  models::UserYolo yolo_;
};

}  // namespace

bool is_yolo(const TaskSetup& setup) { return !setup.data.script || models::is_exported(*setup.data.script); }

std::unique_ptr<Detector> make_yolo_detector(const TaskSetup& setup) {
  if (setup.data.script) return std::make_unique<ExportedYolo>(setup);
  return std::make_unique<BuiltInYolo>(setup);
}

}  // namespace dtrain::tasks
