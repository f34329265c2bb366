#include "network.hpp"

#include <ATen/ATen.h>

#include <algorithm>

#include "dtrain/core/error.hpp"
#include "dtrain/models/scripted.hpp"

namespace dtrain {
namespace {

/// Several inputs are flattened, and laid end to end.
class CompiledNetwork final : public Network {
 public:
  CompiledNetwork(const TaskSetup& setup, const FieldReader& reader, int64_t outputs) {
    const std::vector<size_t> inputs = setup.data.inputs();
    std::vector<int64_t> shape = reader.shape_of(kInput);
    if (inputs.size() > 1) {
      if (!model_kind(setup.model.name).concatenates_inputs) {
        throw InputError(
            "data.input names {}, but {} takes one. Give --model.name mlp, or your own model in model.file.",
            counted(std::ssize(inputs), "field"), setup.model.name);
      }
      shape = {0};
      for (const size_t field : inputs) shape[0] += product(reader.shape_of(field));
    }
    at::Generator random = weight_generator(setup.seed);
    model_ = model_kind(setup.model.name)
                 .make(setup.model.sizes(), {.input_shape = shape, .outputs = outputs}, random);
  }

  [[nodiscard]] torch::nn::Module& module() override { return *model_; }

  [[nodiscard]] std::optional<std::string> capture_obstacle() const override {
    if (model_->can_be_captured()) return std::nullopt;
    return "the plug-in's model does not say that it can be captured";
  }

  at::Tensor forward(const std::vector<FieldReader::Field>& inputs, Dropout& dropout) override {
    if (inputs.size() == 1) return model_->forward(inputs.front().values, dropout);
    std::vector<at::Tensor> flat;
    flat.reserve(inputs.size());
    for (const auto& input : inputs) flat.push_back(input.values.reshape({input.values.size(0), -1}));
    return model_->forward(at::cat(flat, 1), dropout);
  }

 private:
  std::shared_ptr<ArrayModel> model_;
};

/// Its forward takes each input in turn; and then, if it asks for them, the lengths of the ragged ones.
class ScriptedNetwork final : public Network {
 public:
  explicit ScriptedNetwork(const TaskSetup& setup) : model_(Scripted::load(*setup.data.script, setup.model)) {
    std::vector<std::string> wanted;
    size_t ragged = 0;
    for (const size_t field : setup.data.inputs()) {
      wanted.push_back(setup.data.fields[field].name + ": Tensor");
      ragged += setup.data.fields[field].has_lengths() ? 1 : 0;
    }
    const std::optional<c10::FunctionSchema> signature = model_->signature("forward");
    if (signature && signature->returns().at(0).type()->kind() == c10::TypeKind::TensorType) {
      const std::vector<c10::Argument>& arguments = signature->arguments();
      for (const c10::Argument& one : arguments) {
        defaults_.push_back(one.default_value().value_or(c10::IValue()));
      }
      const bool plain = takes(arguments, wanted.size());
      // An argument with a default, such as a mask, is given lengths only if its name asks for them.
      for (size_t i = wanted.size(); i < arguments.size() && length_places_.size() < ragged; ++i) {
        if (is_tensor(arguments[i]) && (!plain || arguments[i].name().find("len") != std::string::npos)) {
          length_places_.push_back(i);
        }
      }
      if (plain || takes(arguments, wanted.size() + ragged)) return;
    }
    throw InputError(
        "{} has {}, but this task and data.input need forward({}) -> Tensor{}. Change the model, or list its "
        "inputs in data.input. A model that takes a dict, or works out its own loss, needs --task script.",
        model_->file(), signature ? signature_text(*signature) : "no forward", join(wanted, ", "),
        ragged > 0 ? ", which may also take the lengths of each ragged input" : "");
  }

  [[nodiscard]] torch::nn::Module& module() override { return *model_; }
  [[nodiscard]] std::optional<std::string> capture_obstacle() const override { return kScriptObstacle; }

  at::Tensor forward(const std::vector<FieldReader::Field>& inputs, Dropout& /*dropout*/) override {
    std::vector<c10::IValue> arguments = defaults_;
    auto place = length_places_.begin();
    for (size_t i = 0; i < inputs.size(); ++i) {
      arguments[i] = inputs[i].values;
      if (inputs[i].lengths.defined() && place != length_places_.end()) {
        arguments[*place++] = inputs[i].lengths;
      }
    }
    return model_->call("forward", arguments, inputs.front().values.device()).toTensor();
  }

 private:
  static bool is_tensor(const c10::Argument& one) { return c10::TensorType::get()->isSubtypeOf(one.type()); }

  static bool takes(std::span<const c10::Argument> arguments, size_t tensors) {
    const auto has_default = [](const c10::Argument& one) { return one.default_value().has_value(); };
    return arguments.size() >= tensors && std::ranges::all_of(arguments.first(tensors), is_tensor) &&
           std::ranges::all_of(arguments.subspan(tensors), has_default);
  }

  std::shared_ptr<Scripted> model_;
  std::vector<c10::IValue> defaults_;
  std::vector<size_t> length_places_;
};

}  // namespace

std::unique_ptr<Network> make_network(const TaskSetup& setup, const FieldReader& reader, int64_t outputs) {
  if (setup.data.script) return std::make_unique<ScriptedNetwork>(setup);
  return std::make_unique<CompiledNetwork>(setup, reader, outputs);
}

}  // namespace dtrain
