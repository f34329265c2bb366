#include "dtrain/models/model.hpp"

#include <ATen/CPUGeneratorImpl.h>

#include <algorithm>

#include "dtrain/core/error.hpp"
#include "dtrain/device/ops.hpp"

namespace dtrain {

std::span<const ModelKind> model_kinds() {
  static const std::vector<ModelKind> kinds = {
      {"mlp", {.width = 128, .layers = 2}, make_mlp},
      {"cnn", {.width = 16, .layers = 2, .ffn = 128}, make_cnn},
      {"transformer", {.width = 256, .layers = 3, .heads = 4, .dropout = 0.1}, nullptr},
  };
  return kinds;
}

const ModelKind& model_kind(const std::string& name) {
  const auto found = std::ranges::find(model_kinds(), name, &ModelKind::name);
  if (found == model_kinds().end()) throw InputError("there is no model {}.", excerpt(name));
  return *found;
}

void ModelConfig::declare(Keys& keys) {
  std::vector<std::string> names = {"auto"};
  for (const ModelKind& kind : model_kinds()) names.push_back(kind.name);
  constexpr OnResume kFixed = OnResume::fixed;
  keys.add("model.name", name, "the network; auto is the task's first").one_of(names).resume(kFixed);
  keys.add("model.width", width, "auto", "hidden size, or a cnn's first channels")
      .between(1, 1 << 16)
      .resume(kFixed);
  keys.add("model.layers", layers, "auto", "hidden layers, convolutions, or Transformer layers on each side")
      .between(0, 1000)
      .resume(kFixed);
  keys.add("model.heads", heads, "auto", "attention heads").between(1, 1 << 10).resume(kFixed);
  keys.add("model.ffn", ffn, "auto", "a Transformer's feed-forward size, or a cnn's hidden layer")
      .between(1, 1 << 18)
      .resume(kFixed);
  keys.add("model.dropout", dropout, "auto", "the share of activations dropped").fraction();
  keys.add("model.classes", classes, "auto", "classes to tell apart; auto is those in the training set")
      .between(1, 1 << 24)
      .resume(kFixed);
}

void ModelConfig::resolve() {
  const ModelSizes& defaults = model_kind(name).defaults;
  width = width.value_or(defaults.width);
  layers = layers.value_or(defaults.layers);
  dropout = dropout.value_or(defaults.dropout);
  if (defaults.ffn > 0) ffn = ffn.value_or(defaults.ffn);
  if (defaults.heads == 0) return;
  heads = heads.value_or(defaults.heads);
  ffn = ffn.value_or(4 * *width);
  if (*width % *heads != 0) {
    throw InputError("model.width {} is not a multiple of model.heads {}. Change one of them.", *width,
                     *heads);
  }
  if (*layers == 0) throw InputError("model.layers cannot be 0 for a {}. Give 1 or more.", name);
}

ModelSizes ModelConfig::sizes() const {
  return {.width = width.value_or(0),
          .layers = layers.value_or(0),
          .heads = heads.value_or(0),
          .ffn = ffn.value_or(0),
          .dropout = dropout.value_or(0)};
}

at::Tensor Dropout::operator()(const at::Tensor& x, const at::Tensor& residual) {
  return ops::dropout(x, residual, rate_, key_.with(uses_++));
}

at::Generator weight_generator(int64_t seed) {
  return at::make_generator<at::CPUGeneratorImpl>(RandomKey(seed).with("weights").bits());
}

}  // namespace dtrain
