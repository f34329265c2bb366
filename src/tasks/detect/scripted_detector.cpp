#include <ATen/ATen.h>

#include "detector.hpp"
#include "dtrain/device/autocast.hpp"
#include "dtrain/models/scripted.hpp"
#include "mask_pasting.hpp"
#include "torchvision_edits.hpp"

namespace dtrain::tasks {
namespace {

using TensorDict = c10::Dict<std::string, at::Tensor>;

bool has_torchvision_signature(const c10::FunctionSchema& forward) {
  const auto dict = c10::DictType::create(c10::StringType::get(), c10::TensorType::get());
  const auto dicts = c10::ListType::create(dict);
  const std::vector<c10::Argument>& arguments = forward.arguments();
  return arguments.size() == 2 && *arguments[0].type() == *c10::ListType::ofTensors() &&
         *arguments[1].type() == *c10::OptionalType::create(c10::TypePtr(dicts)) &&
         *forward.returns().at(0).type() == *c10::TupleType::create({dict, dicts});
}

/// The number of classes in the model's head, with the background, if it has one of torchvision's heads.
std::optional<int64_t> head_size(const models::ScriptedModule& model) {
  for (const auto& parameter : model.named_parameters()) {
    if (parameter.key().ends_with("cls_score.bias")) return parameter.value().numel();
  }
  const std::optional<int64_t> of_retinanet = model.find_integer("classification_head.num_classes");
  return of_retinanet ? of_retinanet : model.find_integer("classification_head.num_columns");
}

/// The model's label for each of the data's classes. A head with a slot for each COCO id, as torchvision's
/// pretrained ones have, is addressed by those ids.
std::vector<int64_t> slots_of(const FieldSpec& target, std::optional<int64_t> head) {
  const std::vector<int64_t>& ids = target.legend.category_ids;
  const bool are_slots = std::ssize(ids) == target.ids && !ids.empty() && std::ranges::min(ids) > 0;
  if (are_slots && head == std::ranges::max(ids) + 1) return ids;
  std::vector<int64_t> slots(target.ids);
  std::iota(slots.begin(), slots.end(), 1);
  return slots;
}

std::shared_ptr<models::ScriptedModule> load_script(const TaskSetup& setup) {
  const auto& config = setup.own.get<DetectConfig>();
  if (config.overlap != DetectConfig().overlap || config.aux_weight != DetectConfig().aux_weight) {
    throw InputError(
        "decode.overlap and loss.aux_weight are for a YOLO, but {} is TorchScript, which has its own NMS and "
        "loss. Leave them out.",
        setup.model.file.string());
  }
  return std::dynamic_pointer_cast<models::ScriptedModule>(setup.load_user_model());
}

/// A TorchScript model with the interface of torchvision's detectors. Its classes count from 1, not from 0.
class ScriptedDetector final : public Detector {
 public:
  explicit ScriptedDetector(const TaskSetup& setup)
      : model_(load_script(setup)),
        slots_(slots_of(setup.data.target(), head_size(*model_))),
        learns_masks_(std::ranges::any_of(
            model_->named_parameters().keys(),
            [](const std::string& name) { return name.find("mask") != std::string::npos; })),
        keeps_boxes_in_fp32_(keep_boxes_in_fp32(model_->script())),
        has_masks_in_boxes_(leave_masks_in_boxes(model_->script())) {
    if (!setup.augment.shorter.empty() && !stop_resizing_in_training(model_->script())) {
      throw InputError(
          "{} resizes every image to one fixed size, which undoes augment.shorter. Leave that out.",
          model_->file());
    }
    const std::optional<c10::FunctionSchema> forward = model_->signature("forward");
    if (forward && has_torchvision_signature(*forward)) return;
    throw InputError(
        "{} has {}, but task detect needs forward(images: List[Tensor], targets: Optional[List[Dict[str, "
        "Tensor]]]) -> Tuple[Dict[str, Tensor], List[Dict[str, Tensor]]], as torchvision's detectors have.",
        model_->file(), forward ? models::signature_text(*forward) : "no forward");
  }

  [[nodiscard]] torch::nn::Module& model() override { return *model_; }
  [[nodiscard]] std::optional<std::string> capture_obstacle() const override {
    return model_->capture_obstacle();
  }
  [[nodiscard]] bool learns_masks() const override { return learns_masks_; }
  [[nodiscard]] std::vector<std::string> scalar_names() const override { return names_; }

  void check_classes() const override {
    const std::optional<int64_t> head = head_size(*model_);
    if (!head || *head == std::ranges::max(slots_) + 1) return;
    throw InputError(
        "{0} has a head for {1} and the background, but the data has {2}. Build the model with "
        "num_classes={3}, as tools/maskrcnn.py --classes {2} does. A head that is numbered by COCO ids needs "
        "shards that record them: run dtrain-shard coco again.",
        model_->file(), pluralize(*head - 1, "class"), slots_.size(), slots_.size() + 1);
  }

  /// The model's losses are means over the batch, so they are multiplied by the number of images.
  Loss loss(const DetectorInput& input, Dropout& /*dropout*/) override {
    const int64_t images = std::ssize(input.frames);
    std::vector<std::string> names;
    std::vector<at::Tensor> parts;
    const c10::IValue losses = call(input, {.end = images}, targets_of(input)).toTupleRef().elements()[0];
    for (const auto& entry : losses.toGenericDict()) {
      const std::string& name = entry.key().toStringRef();
      names.push_back(name.find("loss") == std::string::npos || name == "loss" ? "loss_" + name : name);
      parts.push_back(entry.value().toTensor().to(at::kFloat).sum() * images);
    }
    if (names_.empty()) names_ = names;
    if (names.empty() || names != names_ || std::ssize(names) > kMaxDetectorScalars) {
      throw InputError("{} returns the losses [{}]. Return from 1 to {}, and the same for every batch.",
                       model_->file(), join(names, ", "), kMaxDetectorScalars);
    }
    const at::Tensor all = at::stack(parts);
    return {.sum = all.sum(), .count = at::full({}, images, all.options()), .scalars = all.detach().unbind()};
  }

  std::vector<ImageDetections> detect(const DetectorInput& input, const DetectionLimits& limits,
                                      Loss* loss) override {
    if (loss != nullptr) *loss = loss_in_evaluation(input);
    // One image at a time bounds the masks' memory, and no bit of a result depends on the rest of the batch.
    std::vector<ImageDetections> results;
    for (int64_t i = 0; i < std::ssize(input.frames); ++i) {
      const c10::IValue outputs = call(input, {.begin = i, .end = i + 1}, {}).toTupleRef().elements()[1];
      const c10::ArrayRef<c10::IValue> dicts = outputs.toListRef();
      if (dicts.size() != 1) {
        throw InputError("{} returns {} for 1 image. Return one for each.", model_->file(),
                         pluralize(std::ssize(dicts), "dict"));
      }
      results.push_back(parse_detections(
          c10::impl::toTypedDict<std::string, at::Tensor>(dicts[0].toGenericDict()), limits.min_score,
          limits.most[i], {.frame = input.frames[i], .source = input.sources[i]}));
    }
    return results;
  }

 private:
  /// The size of an image as the model gets it, and its original size.
  struct Scaling {
    images::Size frame;
    images::Size source;
  };

  c10::IValue call(const DetectorInput& input, Range samples, const c10::IValue& targets) {
    if (!keeps_boxes_in_fp32_ && device::Autocast::matmul_dtype(input.pixels.device()) == at::kBFloat16) {
      throw InputError(
          "{} lacks the anchor_generator, head or box_predictor of torchvision's detectors, so dtrain cannot "
          "keep its boxes in fp32, and bf16 would round them by several pixels. Give run.precision fp16, "
          "tf32 or fp32.",
          model_->file());
    }
    const c10::List<at::Tensor> images;
    for (int64_t i = samples.begin; i < samples.end; ++i) {
      const images::Size frame = input.frames[i];
      const at::Tensor pixels = input.pixels[i].slice(0, 0, frame.height).slice(1, 0, frame.width);
      images.push_back(pixels.permute({2, 0, 1}).to(at::kFloat).div_(255));
    }
    return model_->call("forward", {images, targets}, input.pixels.device());
  }

  [[nodiscard]] c10::List<TensorDict> targets_of(const DetectorInput& input) const {
    const c10::List<TensorDict> targets;
    const at::Tensor slots = at::tensor(slots_).to(input.labels.device());
    int64_t first = 0;
    for (int64_t i = 0; i < std::ssize(input.frames); ++i) {
      const int64_t count = input.counts[i];
      const TensorDict target;
      target.insert("boxes", input.corners[i].slice(0, 0, count));
      target.insert("labels", slots.index_select(0, input.labels[i].slice(0, 0, count)));
      if (learns_masks_) {
        const images::Size frame = input.frames[i];
        target.insert("masks",
                      input.masks.narrow(0, first, count).slice(1, 0, frame.height).slice(2, 0, frame.width));
      }
      first += count;
      targets.push_back(target);
    }
    return targets;
  }

  /// The model returns losses only in training mode, but its BatchNorm layers must stay in evaluation mode.
  Loss loss_in_evaluation(const DetectorInput& input) {
    model_->train(true);
    for (const auto& part : model_->modules(/*include_self=*/false)) {
      if (part->named_buffers(/*recurse=*/false).contains("running_mean")) part->eval();
    }
    Dropout none;
    Loss measured = loss(input, none);
    model_->train(false);
    return measured;
  }

  [[nodiscard]] ImageDetections parse_detections(const TensorDict& output, double min_score, int64_t most,
                                                 const Scaling& scaling) const {
    const int64_t count = output.contains("scores") ? output.at("scores").numel() : 0;
    const auto part = [&](const char* name, int64_t axes) {
      if (output.contains(name) && output.at(name).dim() == axes && output.at(name).size(0) == count &&
          (axes != 2 || output.at(name).size(1) == 4)) {
        return output.at(name);
      }
      throw InputError(
          "{} returns no '{}' with a row for each score. Return boxes [n, 4], labels [n], scores [n]{}.",
          model_->file(), name, learns_masks_ ? " and masks [n, 1, height, width]" : "");
    };
    const at::Tensor scores = part("scores", 1).cpu().to(at::kFloat).nan_to_num(-1).contiguous();
    const at::Tensor corners = part("boxes", 2).cpu().to(at::kFloat).nan_to_num(0, 0, 0).contiguous();
    const at::Tensor labels = part("labels", 1).cpu().to(at::kLong).contiguous();
    const at::Tensor order = scores.argsort(/*stable=*/true, 0, /*descending=*/true);
    ImageDetections result;
    std::vector<int64_t> kept;
    for (const int64_t i : std::span(order.const_data_ptr<int64_t>(), count)) {
      const metrics::Detection one{
          .box = box_from_corners(corners.const_data_ptr<float>() + (4 * i)),
          .label = std::ranges::find(slots_, labels.const_data_ptr<int64_t>()[i]) - slots_.begin(),
          .score = scores.const_data_ptr<float>()[i]};
      if (one.score < min_score || one.label == std::ssize(slots_) || std::ssize(kept) == most) {
        continue;
      }
      result.detections.push_back(one);
      kept.push_back(i);
    }
    if (learns_masks_) result.masks = paste_masks(part("masks", 4).select(1, 0), corners, kept, scaling);
    return result;
  }

  /// `masks` is [detections, height, width], and `corners` is on the host. Only those in `kept` are pasted.
  [[nodiscard]] std::vector<metrics::Mask> paste_masks(const at::Tensor& masks, const at::Tensor& corners,
                                                       std::span<const int64_t> kept,
                                                       const Scaling& scaling) const {
    const images::Size frame = scaling.frame;
    const images::Size source = scaling.source;
    if (!has_masks_in_boxes_ && (masks.size(1) != frame.height || masks.size(2) != frame.width)) {
      throw InputError("the model's masks are {}, but its image is [{}, {}]. Return them at its size.",
                       shape_text(masks.sizes().slice(1)), frame.height, frame.width);
    }
    const float across = static_cast<float>(source.width) / static_cast<float>(frame.width);
    const float down = static_cast<float>(source.height) / static_cast<float>(frame.height);
    // Masks within boxes are small, so one copy takes them all off a GPU.
    const at::Tensor all = has_masks_in_boxes_ ? masks.cpu() : masks;
    std::vector<metrics::Mask> pasted;
    for (const int64_t i : kept) {
      const float* box = corners.const_data_ptr<float>() + (4 * i);
      pasted.push_back(
          has_masks_in_boxes_
              ? paste_in_box(all[i], {box[0] * across, box[1] * down, box[2] * across, box[3] * down}, source)
              : paste_over_image(all[i], source));
    }
    return pasted;
  }

  std::shared_ptr<models::ScriptedModule> model_;
  std::vector<int64_t> slots_;
  bool learns_masks_;
  bool keeps_boxes_in_fp32_;
  bool has_masks_in_boxes_;
  std::vector<std::string> names_;
};

}  // namespace

std::unique_ptr<Detector> make_scripted_detector(const TaskSetup& setup) {
  return std::make_unique<ScriptedDetector>(setup);
}

}  // namespace dtrain::tasks
