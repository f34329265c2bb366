#include <ATen/ATen.h>

#include "batcher.hpp"
#include "dtrain/metrics/detection_scores.hpp"
#include "tasks/built_in.hpp"
#include "tasks/conversions.hpp"

namespace dtrain::tasks {
namespace {

namespace coco = metrics::coco;

/// Matches detections by their masks. A detection is then small, medium or large by its mask's area.
std::vector<coco::MatchResult> match_masks(const coco::Image& image, const ImageDetections& found,
                                           std::span<const metrics::Mask> truths) {
  std::vector<metrics::Detection> sized = found.detections;
  for (size_t i = 0; i < sized.size(); ++i) {
    sized[i].box = {.width = static_cast<double>(found.masks[i].area()), .height = 1};
  }
  return coco::match(image, sized, [&](size_t one, size_t truth) {
    return found.masks[one].iou(truths[truth], image.truths[truth].crowd);
  });
}

class Detect final : public Task {
 public:
  explicit Detect(const TaskSetup& setup)
      : detector_(is_yolo(setup) ? make_yolo_detector(setup) : make_scripted_detector(setup)),
        batcher_(setup, *detector_),
        classes_(setup.data.target().legend.classes),
        class_count_(setup.data.target().ids),
        decode_(setup.own.get<DetectConfig>()),
        scores_all_objects_(setup.data.target().legend.scoring == shards::kScoreAllObjects),
        image_(setup.image) {}

  [[nodiscard]] torch::nn::Module& model() override { return detector_->model(); }
  [[nodiscard]] std::optional<std::string> capture_obstacle() const override {
    return detector_->capture_obstacle();
  }

  void check_new_model() const override { detector_->check_classes(); }

  [[nodiscard]] Batch collate(const Samples& samples, const Collation& how) const override {
    return batcher_.collate(samples, how);
  }

  [[nodiscard]] std::optional<images::Size> largest_frame(std::span<const int64_t> lengths) const override {
    return batcher_.layout_builder().largest_frame(lengths);
  }

  Loss loss(const Batch& batch, Dropout& dropout) override {
    return detector_->loss(batcher_.detector_input(batch, {.end = batch.samples}), dropout);
  }

  [[nodiscard]] int64_t most_scalars() const override { return kMaxDetectorScalars; }
  [[nodiscard]] std::vector<std::string> scalar_names() const override { return detector_->scalar_names(); }

  Sums evaluate(const Batch& batch) override {
    Sums sums(2);
    for (const auto& [first, input] : batcher_.split_by_canvas(batch)) {
      Loss loss;
      DetectionLimits limits{.min_score = metrics::kMinScore};
      for (const int64_t objects : input.counts) limits.most.push_back(most_scored(objects));
      const std::vector<ImageDetections> results = detect_in_source(batch, first, input, limits, &loss);
      sums[0] += loss.sum.item<double>();
      sums[1] += loss.count.item<double>();
      for (int64_t i = 0; !batch.references.empty() && i < std::ssize(results); ++i) {
        record_matches(batch, first + i, results[i], limits.most[i]);
      }
    }
    return sums;
  }

  [[nodiscard]] Json metrics(const Sums& sums, int64_t /*samples*/) const override {
    return {{"loss", sums[0] / sums[1]}};
  }

  std::string take_notes() override { return notes_.take(); }

  [[nodiscard]] Json class_results(std::string_view notes) const override {
    return metrics::DetectionNotes::join(notes).by_class(confusion_score(), classes_).to_json();
  }

  [[nodiscard]] Json metrics_of_notes(std::string_view notes) const override {
    metrics::DetectionNotes all = metrics::DetectionNotes::join(notes);
    Json metrics;
    for (const auto& [name, value] : coco::summarize(std::move(all.boxes))) metrics[name] = value;
    if (!detector_->learns_masks()) return metrics;
    for (const auto& [name, value] : coco::summarize(std::move(all.masks))) {
      if (name.starts_with("map")) metrics["mask_" + name] = value;
    }
    return metrics;
  }

  [[nodiscard]] Value parse_input(std::string_view text) const override { return read_image(text, *this); }

  [[nodiscard]] Batch collate_inputs(std::span<const Inputs> samples) const override {
    return batcher_.collate_inputs(samples);
  }

  Answers predict(const Batch& batch) override {
    Answers answers;
    for (const auto& [first, input] : batcher_.split_by_canvas(batch)) {
      const DetectionLimits limits{.min_score = decode_.min_score,
                                   .most = std::vector(input.frames.size(), decode_.max_objects)};
      for (const ImageDetections& result : detect_in_source(batch, first, input, limits, nullptr)) {
        answers.lines.push_back(json_line(result));
      }
    }
    return answers;
  }

  [[nodiscard]] std::string describe_fields() const override {
    return fmt::format("input encoded images, fitted in {0}×{0}; target boxes of {1}", image_.size,
                       pluralize(class_count_, "class"));
  }

  [[nodiscard]] NamedTensors view(const Batch& batch) const override {
    const DetectorInput input = batcher_.detector_input(batch, {.end = batch.samples});
    NamedTensors tensors = {
        {"images", input.pixels / 255}, {"corners", input.corners}, {"labels", input.labels}};
    if (input.masks.defined()) tensors.emplace_back("masks", input.masks);
    return tensors;
  }

  [[nodiscard]] Json conventions() const override {
    return {{"image",
             {{"size", image_.size},
              {"shorter", image_.shorter.value_or(image_.size)},
              {"pad_to_multiple", detector_->size_multiple()},
              {"pad_level", loader::detection::kPadValue}}}};
  }

 private:
  /// COCO's protocol scores 100 detections in an image, which would cap the recall of a denser one.
  [[nodiscard]] int64_t most_scored(int64_t objects) const {
    return std::max(metrics::kMaxDetections, scores_all_objects_ ? 2 * objects : 0);
  }

  /// Runs the detector on the samples from `first` on, and maps its boxes back to the original images.
  std::vector<ImageDetections> detect_in_source(const Batch& batch, int64_t first, const DetectorInput& input,
                                                const DetectionLimits& limits, Loss* loss) {
    std::vector<ImageDetections> results = detector_->detect(input, limits, loss);
    for (ImageDetections& result : results) {
      const loader::detection::Placement placement = batcher_.placement(batch, first++);
      const Box image{.width = static_cast<double>(placement.source.width),
                      .height = static_cast<double>(placement.source.height)};
      for (metrics::Detection& one : result.detections) {
        one.box = placement.from_frame(one.box).intersection(image);
      }
    }
    return results;
  }

  void record_matches(const Batch& batch, int64_t sample, const ImageDetections& result, int64_t most) {
    coco::Image truth = DetectionBatcher::ground_truth(batch, sample);
    truth.max_detections = most;
    std::ranges::copy(coco::match(truth, result.detections), std::back_inserter(notes_.boxes));
    for (const auto& cell : metrics::confusion_of(truth, result.detections, confusion_score())) {
      notes_.confusion.add(cell);
    }
    if (!detector_->learns_masks()) return;
    std::ranges::copy(match_masks(truth, result, DetectionBatcher::true_masks(batch, sample)),
                      std::back_inserter(notes_.masks));
  }

  /// The confusion matrix counts the objects that `predict` prints, as far as validation keeps them.
  [[nodiscard]] double confusion_score() const { return std::max(decode_.min_score, metrics::kMinScore); }

  [[nodiscard]] std::string json_line(const ImageDetections& found) const {
    Json objects = Json::array();
    for (const auto& [box, label, score] : found.detections) {
      objects.push_back({{"class", label < std::ssize(classes_) ? classes_[label] : std::to_string(label)},
                         {"label", label},
                         {"score", score},
                         {"box", {box.left, box.top, box.width, box.height}}});
    }
    for (size_t i = 0; const metrics::Mask& mask : found.masks) {
      objects[i++]["mask"] = {{"size", {mask.height(), mask.width()}}, {"counts", mask.counts()}};
    }
    return to_json_line({{"objects", objects}});
  }

  std::unique_ptr<Detector> detector_;
  DetectionBatcher batcher_;
  std::vector<std::string> classes_;
  int64_t class_count_;
  DetectConfig decode_;
  bool scores_all_objects_;
  loader::ImageConfig image_;
  metrics::DetectionNotes notes_;
};

std::vector<std::string> detect_annotations(bool scripted) {
  // Only a user's model can learn masks.
  const size_t end = scripted ? loader::detection::kFieldNames.size() : size_t{loader::detection::kPolygons};
  return {loader::detection::kFieldNames.begin() + loader::detection::kBoxes,
          loader::detection::kFieldNames.begin() + end};
}

void check_detect(const TaskSetup& setup, std::string_view valid_metric) {
  const loader::ImageConfig defaults;
  if (setup.image.mean != defaults.mean || setup.image.std != defaults.std ||
      setup.image.centre != defaults.centre) {
    throw InputError("image.mean, image.std and image.centre do not apply to task detect. Leave them out.");
  }
  if (setup.augment.mosaic_off.is_time()) {
    throw InputError("augment.mosaic_off cannot be {}: write epochs or steps.",
                     setup.augment.mosaic_off.str());
  }
  if (setup.model.file.empty() && valid_metric.starts_with("mask_")) {
    throw InputError("valid.metric cannot be {}: {} has no masks. Give map.", valid_metric, setup.model.name);
  }
  if (setup.augment.mixup > 1) {
    throw InputError(
        "augment.mixup is {}, but under detect it is the share of images that are blended. Give at most 1, "
        "and the Beta distribution's alpha in augment.mixup_alpha.",
        setup.augment.mixup);
  }
}

/// A mosaic always fills the whole square, so training then has no shapes to bucket by.
void adapt_detect(TaskKind& kind, const TaskSetup& setup, bool training) {
  kind.by_shape = !training || setup.augment.mosaic == 0;
}

}  // namespace

void DetectConfig::declare(config::Keys& keys) {
  keys.add("decode.min_score", min_score,
           "the lowest score of an object that predict prints; validation and COCO's results file use 0.001")
      .between(0, 1)
      .resume(config::OnResume::free);
  keys.add("decode.max_objects", max_objects,
           "the most objects that predict prints for an image; COCO's results file has 100")
      .between(1, 100'000)
      .resume(config::OnResume::free);
  keys.add("decode.overlap", overlap, "the IoU with a better box of its class above which a YOLO drops a box")
      .between(0, 1)
      .resume(config::OnResume::free);
  keys.add("loss.aux_weight", aux_weight, "the weight of the loss of an exported YOLO's auxiliary head")
      .between(0, 100);
}

TaskKind detect_task() {
  return {.name = "detect",
          .input = Role::scene,
          .target = Role::objects,
          .models = {"yolo"},
          .metrics = {{"map", true},
                      {"map50", true},
                      {"map75", true},
                      {"mask_map", true},
                      {"mask_map50", true},
                      {"mask_map75", true},
                      {"loss", false}},
          .make = make_task<Detect>,
          .by_shape = true,
          .annotations = detect_annotations,
          .check = check_detect,
          .scripts_vary_shapes = true,
          .keys = {config::keys_of<DetectConfig>},
          .adapt = adapt_detect};
}

}  // namespace dtrain::tasks
