#include <ATen/ATen.h>

#include "detector.hpp"
#include "dtrain/models/scripted.hpp"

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
  if (auto scripted = std::dynamic_pointer_cast<models::ScriptedModule>(setup.load_user_model())) {
    return scripted;
  }
  throw InputError(
      "{} is an exported graph, but task detect takes only TorchScript with the interface of torchvision's "
      "detectors. Save it with torch.jit.script; or work out the loss in the model, and give --task script.",
      setup.model.file.string());
}

/// A TorchScript model with the interface of torchvision's detectors. Its classes count from 1, not from 0.
class ScriptedDetector final : public Detector {
 public:
  explicit ScriptedDetector(const TaskSetup& setup)
      : model_(load_script(setup)),
        slots_(slots_of(setup.data.target(), head_size(*model_))),
        learns_masks_(std::ranges::any_of(model_->named_parameters().keys(), [](const std::string& name) {
          return name.find("mask") != std::string::npos;
        })) {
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
    const c10::IValue losses = call(input, targets_of(input)).toTupleRef().elements()[0];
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
    const c10::IValue outputs = call(input, {}).toTupleRef().elements()[1];
    std::vector<ImageDetections> results;
    for (const c10::IValue& output : outputs.toListRef()) {
      results.push_back(
          parse_detections(c10::impl::toTypedDict<std::string, at::Tensor>(output.toGenericDict()),
                           limits.min_score, limits.most[std::min(results.size(), limits.most.size() - 1)]));
    }
    if (results.size() == input.frames.size()) return results;
    throw InputError("{} returns {} for {}. Return one for each.", model_->file(),
                     pluralize(std::ssize(results), "dict"), pluralize(std::ssize(input.frames), "image"));
  }

 private:
  c10::IValue call(const DetectorInput& input, const c10::IValue& targets) {
    const c10::List<at::Tensor> images;
    for (int64_t i = 0; const images::Size frame : input.frames) {
      const at::Tensor pixels = input.pixels[i++].slice(0, 0, frame.height).slice(1, 0, frame.width);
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

  [[nodiscard]] ImageDetections parse_detections(const TensorDict& output, double min_score,
                                                 int64_t most) const {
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
    if (learns_masks_) {
      const at::Tensor masks = part("masks", 4).select(1, 0) > 0.5;
      result.masks = masks.index_select(0, at::tensor(kept).to(masks.device()));
    }
    return result;
  }

  std::shared_ptr<models::ScriptedModule> model_;
  std::vector<int64_t> slots_;
  bool learns_masks_;
  std::vector<std::string> names_;
};

}  // namespace

std::unique_ptr<Detector> make_scripted_detector(const TaskSetup& setup) {
  return std::make_unique<ScriptedDetector>(setup);
}

}  // namespace dtrain::tasks
