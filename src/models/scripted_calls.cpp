// How the tasks' inputs reach a TorchScript model's methods.
#include <ATen/ATen.h>

#include "dtrain/core/error.hpp"
#include "dtrain/models/scripted.hpp"

namespace dtrain::models {
namespace {

bool is_tensor(const c10::Argument& argument) { return c10::TensorType::get()->isSubtypeOf(argument.type()); }

bool has_default(const c10::Argument& argument) { return argument.default_value().has_value(); }

bool takes_tensors(std::span<const c10::Argument> arguments, size_t tensors) {
  return arguments.size() >= tensors && std::ranges::all_of(arguments.first(tensors), is_tensor) &&
         std::ranges::all_of(arguments.subspan(tensors), has_default);
}

/// Whether the type is a tensor, or for a model of sequences, a pair of a tensor and its lengths.
bool is_output(const c10::TypePtr& type, bool has_lengths) {
  const c10::TypePtr tensor = c10::TensorType::get();
  return type->kind() == c10::TypeKind::TensorType ||
         (has_lengths && type->isSubtypeOf(c10::TupleType::create({tensor, tensor})));
}

bool is_dict_of_tensors(const c10::TypePtr& type) {
  return *type == *c10::DictType::create(c10::StringType::get(), c10::TensorType::get());
}

bool takes_a_batch(const c10::FunctionSchema& signature) {
  const std::span<const c10::Argument> arguments = signature.arguments();
  return !arguments.empty() && is_dict_of_tensors(arguments.front().type()) &&
         std::ranges::all_of(arguments.subspan(1), has_default);
}

}  // namespace

/// The model's forward takes the inputs in order, and may then take the ragged ones' lengths.
void ScriptedModule::take_in_order(std::span<const InputForm> inputs) {
  const auto ragged = static_cast<size_t>(std::ranges::count(inputs, true, &InputForm::is_ragged));
  const std::optional<c10::FunctionSchema> schema = signature("forward");
  if (schema && is_output(schema->returns().at(0).type(), ragged > 0)) {
    const std::vector<c10::Argument>& arguments = schema->arguments();
    for (const c10::Argument& argument : arguments) {
      defaults_.push_back(argument.default_value().value_or(c10::IValue()));
    }
    const bool needs_no_lengths = takes_tensors(arguments, inputs.size());
    // An argument with a default, such as a mask, is given lengths only if its name contains "len".
    for (size_t i = inputs.size(); i < arguments.size() && length_arguments_.size() < ragged; ++i) {
      if (is_tensor(arguments[i]) &&
          (!needs_no_lengths || arguments[i].name().find("len") != std::string::npos)) {
        length_arguments_.push_back(i);
      }
    }
    if (needs_no_lengths || takes_tensors(arguments, inputs.size() + ragged)) return;
  }
  throw InputError(
      "{} has {}, but this task and data.input need forward({}) -> Tensor{}. Change the model, or list its "
      "inputs in data.input. A model that takes a dict, or works out its own loss, needs --task script.",
      file(), schema ? signature_text(*schema) : "no forward",
      join(c10::fmap(inputs, [](const InputForm& input) { return input.name + ": Tensor"; }), ", "),
      ragged > 0 ? ", which may also take the lengths of each ragged input" : "");
}

ModelOutput ScriptedModule::forward(std::span<const ModelInput> inputs, Dropout& /*dropout*/,
                                    Reusable* /*reusable*/) {
  std::vector<c10::IValue> arguments = defaults_;
  auto length_argument = length_arguments_.begin();
  for (size_t i = 0; i < inputs.size(); ++i) {
    arguments[i] = inputs[i].values;
    if (inputs[i].lengths.defined() && length_argument != length_arguments_.end()) {
      arguments[*length_argument++] = inputs[i].lengths;
    }
  }
  const c10::IValue result = call("forward", arguments, inputs.front().values.device());
  if (result.isTensor()) return {.features = result.toTensor()};
  return {.features = result.toTupleRef().elements()[0].toTensor(),
          .lengths = result.toTupleRef().elements()[1].toTensor()};
}

void ScriptedModule::take_by_name(std::span<const InputForm> /*inputs*/) {
  const std::optional<c10::FunctionSchema> schema = signature("forward");
  if (schema && takes_a_batch(*schema) && is_dict_of_tensors(schema->returns().at(0).type())) return;
  throw InputError(
      "{} has {}, but task script needs forward(batch: Dict[str, Tensor]) -> Dict[str, Tensor], with "
      "both types written out. For a model that returns logits or values, give --task classify or "
      "regress.",
      file(), schema ? signature_text(*schema) : "no forward");
}

NamedTensors ScriptedModule::forward_by_name(std::span<const ModelInput> inputs, Dropout& /*dropout*/) {
  return call_with_dict("forward", inputs);
}

NamedTensors ScriptedModule::predict_by_name(std::span<const ModelInput> inputs) {
  const std::optional<c10::FunctionSchema> schema = signature("predict");
  if (!schema) return call_with_dict("forward", inputs);
  const c10::TypePtr& returned = schema->returns().at(0).type();
  if (takes_a_batch(*schema) &&
      (is_dict_of_tensors(returned) || returned->kind() == c10::TypeKind::TensorType)) {
    return call_with_dict("predict", inputs);
  }
  throw InputError("{} has {}, but it must take the batch's dict, and return a Tensor or a dict of them.",
                   file(), signature_text(*schema));
}

NamedTensors ScriptedModule::call_with_dict(const std::string& method, std::span<const ModelInput> inputs) {
  const c10::Dict<std::string, at::Tensor> fields;
  for (const auto& [name, tensor] : with_lengths(inputs)) fields.insert_or_assign(name, tensor);
  const c10::IValue result = call(method, {fields}, inputs.front().values.device());
  if (result.isTensor()) return {{"output", result.toTensor()}};
  NamedTensors tensors;
  for (const auto& entry : result.toGenericDict()) {
    tensors.emplace_back(entry.key().toStringRef(), entry.value().toTensor());
  }
  return tensors;
}

}  // namespace dtrain::models
