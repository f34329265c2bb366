#include "dtrain/models/model.hpp"

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>

#include "dtrain/core/error.hpp"
#include "models/built_in.hpp"

namespace dtrain {
namespace {

std::vector<ModelKind>& known_models() {
#define DTRAIN_DESCRIBE_MODEL(function) models::function(),
  static std::vector<ModelKind> kinds = [] {
    std::vector<ModelKind> built_in = {DTRAIN_BUILT_IN_MODELS(DTRAIN_DESCRIBE_MODEL)};
    for (ModelKind& kind : built_in) kind.is_built_in = true;
    return built_in;
  }();
  return kinds;
}

void apply_defaults(ModelConfig& model, const ModelSizes& defaults) {
  const auto apply = [](std::optional<int64_t>& size, int64_t default_size) {
    if (!size && default_size > 0) size = default_size;
  };
  apply(model.width, defaults.width);
  apply(model.heads, defaults.heads);
  apply(model.ffn, defaults.ffn);
  apply(model.kernel, defaults.kernel);
  apply(model.channels, defaults.channels);
  model.layers = model.layers.value_or(defaults.layers);
  model.dropout = model.dropout.value_or(defaults.dropout);
  if (model.options.empty()) model.options = defaults.options;
  if (defaults.heads <= 0) return;
  // A model with attention derives its feed-forward size, and splits its width among the heads.
  const ModelSizes sizes = model.sizes();
  model.ffn = model.ffn.value_or(4 * sizes.width);
  if (sizes.width % sizes.heads != 0) {
    throw InputError("model.width {} is not a multiple of model.heads {}. Change one of them.", sizes.width,
                     sizes.heads);
  }
  if (sizes.layers == 0) throw InputError("model.layers cannot be 0 for a {}. Give 1 or more.", model.name);
}

}  // namespace

std::span<const ModelKind> model_kinds() { return known_models(); }

void add_model(ModelKind kind) {
  if (kind.name != lower_case(kind.name) || kind.make == nullptr ||
      std::ranges::count(model_kinds(), kind.name, &ModelKind::name) > 0) {
    throw InputError("plugin: the model {} needs a `make`, and a new name in lower case.",
                     excerpt(kind.name));
  }
  if (kind.defaults.heads > 0 && kind.defaults.width == 0) {
    throw InputError("plugin: the model {} has heads, so it needs a default width.", excerpt(kind.name));
  }
  known_models().push_back(std::move(kind));
}

const ModelKind& model_kind(const std::string& name) {
  const auto found = std::ranges::find(model_kinds(), name, &ModelKind::name);
  if (found == model_kinds().end()) throw InputError("there is no model {}.", excerpt(name));
  return *found;
}

ops::DropoutMask Dropout::next_mask(double rate, c10::Device device) {
  if (rate > 0 && !key_.defined()) key_ = at::randint(INT64_MAX, {1}, at::kLong).to(device);
  return {.rate = rate, .key = key_, .salt = static_cast<int64_t>(RandomKey(uses_++).bits())};
}

at::Generator weight_generator(int64_t seed) {
  return at::make_generator<at::CPUGeneratorImpl>(RandomKey(seed).with("weights").bits());
}

void ModelConfig::declare(config::Keys& keys) {
  std::vector<std::string> names = {"auto"};
  for (const ModelKind& kind : model_kinds()) names.push_back(kind.name);
  constexpr config::OnResume kFixed = config::OnResume::fixed;
  constexpr config::OnResume kFree = config::OnResume::free;
  keys.add("model.name", name, "the built-in or plug-in model; auto is the task's default")
      .one_of(names)
      .resume(kFixed);
  const auto add_size = [&](const char* key, auto& size, double least, double most, const char* help) {
    keys.add(key, size, "auto", help).between(least, most).resume(kFixed);
  };
  add_size("model.width", width, 1, 1 << 16, "hidden size, or the first channels of a cnn, a ResNet or yolo");
  add_size("model.layers", layers, 0, 1000,
           "hidden layers, convolutions, blocks, or Transformer layers on each side");
  add_size("model.heads", heads, 1, 1 << 10, "the number of attention heads");
  add_size("model.ffn", ffn, 1, 1 << 18, "the feed-forward size, or a cnn's hidden layer");
  keys.add("model.dropout", dropout, "auto", "the dropout probability").fraction();
  add_size("model.classes", classes, 1, 1 << 24, "the number of classes; auto is the training set's");
  add_size("model.kernel", kernel, 1, 1023, "the frames that a conformer's convolution spans; an odd number");
  add_size("model.channels", channels, 1, 1 << 12, "a conformer's subsampling channels; auto is model.width");
  keys.add("model.options", options, "any text, for a plug-in to read");
  // A checkpoint holds the model itself, so the files may move.
  keys.add("model.file", file,
           "your own model, in place of model.name: a .pt2 from dtrain.export, TorchScript, or a checkpoint "
           "that holds one")
      .resume(kFree);
  keys.add_list("model.ops", ops, "shared libraries with model.file's operators").resume(kFree);
  keys.add("model.allow_traced", allow_traced, "accept a model.file that was traced, not scripted")
      .resume(kFree);
  keys.add("model.init", init, "a new run's initial weights: safetensors, a checkpoint or a run's folder")
      .resume(kFree);
  keys.add("model.fresh", fresh, "patterns of the weights that model.init skips, such as the head's")
      .resume(kFree);
  keys.add("model.freeze", freeze, "patterns of the weights that are not trained").resume(kFixed);
  keys.add("model.sync_norm", sync_norm,
           "BatchNorm uses the statistics of all ranks (SyncBatchNorm); it needs one lane on each rank");
  add_size("model.pad_id", pad_id, 0, 1 << 24,
           "model.file's id for padding, and CTC's blank; auto is its config's, or else 0");
  add_size("model.start_id", start_id, 0, 1 << 24,
           "the id that model.file's decoder begins with; auto is its config's");
  add_size("model.end_id", end_id, 0, 1 << 24,
           "the id that ends model.file's sequences; auto is its config's");
  keys.add("model.waveform", waveform, "auto",
           "whether model.file takes audio samples, and not features; auto follows an exported model's "
           "example")
      .resume(kFixed);
  keys.add("model.lora", lora,
           "patterns of an exported model's linear layers that get LoRA adapters; the rest is frozen")
      .resume(kFixed);
  keys.add("model.lora_rank", lora_rank, "the rank of those adapters").between(1, 1 << 12).resume(kFixed);
  keys.add("model.lora_train", lora_train,
           "patterns of the weights that train whole beside the adapters, such as a new head's")
      .resume(kFixed);
  keys.add("model.recompute", recompute,
           "patterns of an exported model's blocks that run again in backward, to save memory")
      .resume(kFree);
  config::declare_kinds(model_kinds(), keys, own);
}

void ModelConfig::resolve() {
  if (lora.empty() && (!lora_train.empty() || lora_rank != ModelConfig().lora_rank)) {
    throw InputError(
        "model.lora_rank and model.lora_train need model.lora. Name the layers that get adapters there.");
  }
  if (!file.empty()) {
    if (name != "auto" || width || layers || heads || ffn || dropout || kernel || channels) {
      throw InputError(
          "model.file is a whole model, so model.name, model.dropout and the sizes would do nothing. Leave "
          "them out, or give them as auto.");
    }
    return config::refuse_keys_of_other_kinds(model_kinds(), {}, own, "model.file is a whole model");
  }
  const ModelKind& kind = model_kind(name);
  const ModelSizes& defaults = kind.defaults;
  config::refuse_keys_of_other_kinds(model_kinds(), kind.keys, own, "the model is " + name);
  if (defaults.kernel == 0 && (kernel || (channels && defaults.channels == 0))) {
    throw InputError(
        "model.kernel and model.channels are for a conformer, but the model is a {}. Leave them out.", name);
  }
  apply_defaults(*this, defaults);
  if (kind.resolve != nullptr) kind.resolve(*this);
}

ModelSizes ModelConfig::sizes() const {
  return {.width = width.value_or(0),
          .layers = layers.value_or(0),
          .heads = heads.value_or(0),
          .ffn = ffn.value_or(0),
          .dropout = dropout.value_or(0),
          .kernel = kernel.value_or(0),
          .channels = channels.value_or(0),
          .options = options,
          .own = own};
}

}  // namespace dtrain
