#include "dtrain/models/user_model.hpp"

#include <ATen/ATen.h>

#include "dtrain/core/error.hpp"
#include "dtrain/core/patterns.hpp"
#include "dtrain/io/files.hpp"
#include "dtrain/io/shared_library.hpp"
#include "dtrain/models/image_layers.hpp"
#include "dtrain/models/scripted.hpp"
#include "dtrain/models/transducer.hpp"
#include "models/exported/exported_model.hpp"

namespace dtrain::layers {

std::vector<ops::StatisticsReducer**> statistics_reducers(torch::nn::Module& model) {
  std::vector<ops::StatisticsReducer**> found;
  if (auto* graph = model.as<models::exported::ExportedModel>()) found.push_back(graph->statistics_reducer());
  for (const auto& part : model.modules(/*include_self=*/false)) {
    if (auto* norm = part->as<BatchNorm>()) found.push_back(&norm->state.reducer);
  }
  std::erase(found, nullptr);
  return found;
}

}  // namespace dtrain::layers

namespace dtrain::models {

std::vector<int64_t> ModelOutput::shape() const {
  std::vector<int64_t> sizes = features.sizes().vec();
  if (weight.defined() && !sizes.empty()) sizes.back() = weight.size(0);
  return sizes;
}

at::Tensor ModelOutput::cross_entropy(const ops::Labels& labels) const {
  if (weight.defined()) return ops::linear_cross_entropy(features, weight, bias, labels);
  return at::cross_entropy_loss(features.to(at::kFloat).flatten(0, -2), labels.ids.flatten(), {},
                                at::Reduction::Sum, labels.ignored, labels.smoothing);
}

at::Tensor ModelOutput::at_positions(const at::Tensor& positions) const {
  ModelOutput chosen = *this;
  chosen.features = features.take_along_dim(positions.view({-1, 1, 1}), 1).squeeze(1);
  return chosen.values().to(at::kFloat);
}

std::shared_ptr<UserModel> UserModel::load(const std::string& bytes, const ModelConfig& config,
                                           int64_t seed) {
  const std::unique_ptr<pt2::Archive> archive = pt2::Archive::in_memory(bytes, config.file.string());
  std::shared_ptr<UserModel> model;
  if (archive) {
    for (const fs::path& library : config.ops) io::load_library(library, "model.ops");
    model = std::make_shared<exported::ExportedModel>(*archive, config, seed);
  } else {
    model = ScriptedModule::load(bytes, config);
  }
  SpecialTokens& tokens = model->tokens_;
  tokens.pad = config.pad_id.value_or(tokens.pad);
  if (config.start_id) tokens.start = config.start_id;
  if (config.end_id) tokens.end = config.end_id;
  return model;
}

std::string read_model_file(const fs::path& file) {
  const std::unique_ptr<pt2::Archive> archive = pt2::Archive::open(file);
  return archive ? pt2::without_parameters(*archive) : io::read_file(file);
}

bool trains_batch_norm(const std::string& bytes, const ModelConfig& config) {
  const std::unique_ptr<pt2::Archive> archive = pt2::Archive::in_memory(bytes, config.file.string());
  const std::vector<std::string> names =
      archive ? c10::fmap(pt2::Package::read(*archive).state, [](const auto& stored) { return stored.name; })
              : ScriptedModule::load(bytes, config)->named_buffers().keys();
  // torchvision's FrozenBatchNorm2d has running statistics, but no count of batches.
  static constexpr std::string_view kCounter = "num_batches_tracked";
  return std::ranges::any_of(names, [&](const std::string& name) {
    return name.ends_with(kCounter) &&
           !matches_any_pattern(config.freeze,
                                name.substr(0, name.size() - kCounter.size()) + "running_mean");
  });
}

bool takes_waveform(const std::string& bytes, const ModelConfig& config, const std::string& field) {
  if (config.waveform) return *config.waveform;
  const std::unique_ptr<pt2::Archive> archive = pt2::Archive::in_memory(bytes, config.file.string());
  if (!archive) return false;
  const pt2::Package package = pt2::Package::read(*archive);
  // The audio goes to the argument of its name, or else to the first one of floats.
  const auto named = std::ranges::find(package.arguments, field, &pt2::Package::Example::name);
  if (named != package.arguments.end()) return named->shape.size() == 2;
  size_t argument = 0;
  for (const pt2::Graph::Input& input : package.training.graph.inputs) {
    if (input.kind != pt2::Graph::Input::Kind::argument) continue;
    if (input.type == pt2::Type::float32) return package.arguments.at(argument).shape.size() == 2;
    ++argument;
  }
  return false;
}

std::vector<at::Tensor> outer_weights(const torch::nn::Module& model, const ModelKind* kind) {
  if (const auto* own = dynamic_cast<const UserModel*>(&model)) {
    std::vector<at::Tensor> found = own->outer_weights();
    for (const auto& child : model.children()) {
      if (child->as<TransducerHead>() == nullptr) continue;
      std::ranges::copy(guess_outer_weights(*child), std::back_inserter(found));
    }
    return found;
  }
  if (kind == nullptr || kind->outer_layers.empty()) return guess_outer_weights(model);
  std::vector<at::Tensor> found;
  for (const auto& parameter : model.named_parameters()) {
    if (matches_any_pattern(kind->outer_layers, parameter.key())) found.push_back(parameter.value());
  }
  return found;
}

std::vector<at::Tensor> guess_outer_weights(const torch::nn::Module& model) {
  std::vector<at::Tensor> found;
  at::Tensor last;
  for (const auto& parameter : model.named_parameters()) {
    if (parameter.value().dim() < 2) continue;
    last = parameter.value();
    if (lower_case(parameter.key()).find("embed") != std::string::npos) found.push_back(last);
  }
  if (last.defined()) found.push_back(last);
  return found;
}

NamedTensors with_lengths(std::span<const ModelInput> inputs) {
  NamedTensors tensors;
  for (const ModelInput& input : inputs) {
    tensors.emplace_back(input.name, input.values);
    if (input.lengths.defined()) tensors.emplace_back(input.name + "_length", input.lengths);
  }
  return tensors;
}

}  // namespace dtrain::models
