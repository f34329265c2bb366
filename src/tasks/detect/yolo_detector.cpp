#include <ATen/ATen.h>

#include "detector.hpp"
#include "yolo_loss.hpp"

namespace dtrain {
namespace {

/// The best pairs of a cell and a class that suppression is given.
constexpr int64_t kMostCandidates = 3000;

class YoloDetector final : public Detector {
 public:
  explicit YoloDetector(const TaskSetup& setup) : most_overlap_(setup.own.get<DetectConfig>().overlap) {
    at::Generator random = weight_generator(setup.seed);
    model_ = std::make_shared<Yolo>(setup.model.sizes(), setup.data.target().ids, random);
  }

  [[nodiscard]] torch::nn::Module& model() override { return *model_; }
  [[nodiscard]] std::optional<std::string> capture_obstacle() const override { return std::nullopt; }
  [[nodiscard]] int64_t grain() const override { return Yolo::kGrain; }
  [[nodiscard]] std::vector<std::string> scalar_names() const override {
    return {"box_loss", "class_loss", "edge_loss"};
  }

  Loss loss(const Shown& shown, Dropout& dropout) override {
    return yolo_loss(forward(shown, dropout), shown.corners, shown.labels);
  }

  std::vector<Sighting> find(const Shown& shown, double least_score, Loss* loss) override {
    Dropout none;
    const Yolo::Output output = forward(shown, none);
    if (loss != nullptr) *loss = yolo_loss(output, shown.corners, shown.labels);
    const int64_t classes = output.logits.size(2);
    const at::Tensor all = output.logits.flatten(1);
    const auto [logits, pairs] = all.topk(std::min(kMostCandidates, all.size(1)), 1);
    const at::Tensor cells = at::div(pairs, classes, "floor").unsqueeze(2).expand({-1, -1, 4});
    const at::Tensor corners = output.corners().gather(1, cells).cpu();
    const at::Tensor scores = logits.sigmoid().cpu();
    const at::Tensor labels = pairs.cpu() % classes;

    std::vector<Sighting> sightings;
    for (int64_t picture = 0; picture < scores.size(0); ++picture) {
      std::vector<Detection> ranked;
      for (int64_t i = picture * scores.size(1); i < (picture + 1) * scores.size(1); ++i) {
        const Detection one{.box = box_between(corners.const_data_ptr<float>() + (4 * i)),
                            .label = labels.const_data_ptr<int64_t>()[i],
                            .score = scores.const_data_ptr<float>()[i]};
        if (one.score >= least_score && std::isfinite(one.box.area())) ranked.push_back(one);
      }
      sightings.push_back({.found = suppress(ranked, most_overlap_)});
    }
    return sightings;
  }

 private:
  Yolo::Output forward(const Shown& shown, Dropout& dropout) const {
    return model_->forward(shown.pixels.to(at::kFloat).div_(255), dropout);
  }

  double most_overlap_;
  std::shared_ptr<Yolo> model_;
};

}  // namespace

std::unique_ptr<Detector> make_yolo_detector(const TaskSetup& setup) {
  return std::make_unique<YoloDetector>(setup);
}

}  // namespace dtrain
