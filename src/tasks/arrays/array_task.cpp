#include "array_task.hpp"

#include <ATen/ATen.h>

#include "dtrain/models/scripted.hpp"
#include "tasks/conversions.hpp"

namespace dtrain::tasks {
namespace {

/// A built-in or plug-in ArrayModel. Several input fields are flattened and concatenated for it.
class CompiledNetwork final : public Network {
 public:
  CompiledNetwork(const TaskSetup& setup, const FieldReader& reader, int64_t outputs) {
    const std::vector<size_t> inputs = setup.data.inputs();
    std::vector<int64_t> shape = reader.shape_of(kInput);
    if (inputs.size() > 1) {
      if (!model_kind(setup.model.name).concatenates_inputs) {
        throw InputError(
            "data.input names {}, but {} takes one. Give --model.name mlp, or your own model in model.file.",
            pluralize(std::ssize(inputs), "field"), setup.model.name);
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
    const auto flat = [](const auto& input) { return input.values.reshape({input.values.size(0), -1}); };
    return model_->forward(at::cat(c10::fmap(inputs, flat), 1), dropout);
  }

 private:
  std::shared_ptr<ArrayModel> model_;
};

/// A TorchScript model. Its forward takes the inputs in order, and may then take the ragged ones' lengths.
class ScriptedNetwork final : public Network {
 public:
  explicit ScriptedNetwork(const TaskSetup& setup)
      : model_(models::ScriptedModule::load(*setup.data.script, setup.model)) {
    std::vector<std::string> wanted;
    size_t ragged = 0;
    for (const size_t field : setup.data.inputs()) {
      wanted.push_back(setup.data.fields[field].name + ": Tensor");
      ragged += setup.data.fields[field].has_lengths() ? 1 : 0;
    }
    const std::optional<c10::FunctionSchema> signature = model_->signature("forward");
    if (signature && signature->returns().at(0).type()->kind() == c10::TypeKind::TensorType) {
      const std::vector<c10::Argument>& arguments = signature->arguments();
      for (const c10::Argument& argument : arguments) {
        defaults_.push_back(argument.default_value().value_or(c10::IValue()));
      }
      const bool needs_no_lengths = takes(arguments, wanted.size());
      // An argument with a default, such as a mask, is given lengths only if its name contains "len".
      for (size_t i = wanted.size(); i < arguments.size() && length_arguments_.size() < ragged; ++i) {
        if (is_tensor(arguments[i]) &&
            (!needs_no_lengths || arguments[i].name().find("len") != std::string::npos)) {
          length_arguments_.push_back(i);
        }
      }
      if (needs_no_lengths || takes(arguments, wanted.size() + ragged)) return;
    }
    throw InputError(
        "{} has {}, but this task and data.input need forward({}) -> Tensor{}. Change the model, or list its "
        "inputs in data.input. A model that takes a dict, or works out its own loss, needs --task script.",
        model_->file(), signature ? models::signature_text(*signature) : "no forward", join(wanted, ", "),
        ragged > 0 ? ", which may also take the lengths of each ragged input" : "");
  }

  [[nodiscard]] torch::nn::Module& module() override { return *model_; }
  [[nodiscard]] std::optional<std::string> capture_obstacle() const override {
    return models::kScriptCaptureObstacle;
  }

  at::Tensor forward(const std::vector<FieldReader::Field>& inputs, Dropout& /*dropout*/) override {
    std::vector<c10::IValue> arguments = defaults_;
    auto length_argument = length_arguments_.begin();
    for (size_t i = 0; i < inputs.size(); ++i) {
      arguments[i] = inputs[i].values;
      if (inputs[i].lengths.defined() && length_argument != length_arguments_.end()) {
        arguments[*length_argument++] = inputs[i].lengths;
      }
    }
    return model_->call("forward", arguments, inputs.front().values.device()).toTensor();
  }

 private:
  static bool is_tensor(const c10::Argument& argument) {
    return c10::TensorType::get()->isSubtypeOf(argument.type());
  }

  static bool takes(std::span<const c10::Argument> arguments, size_t tensors) {
    const auto has_default = [](const c10::Argument& argument) {
      return argument.default_value().has_value();
    };
    return arguments.size() >= tensors && std::ranges::all_of(arguments.first(tensors), is_tensor) &&
           std::ranges::all_of(arguments.subspan(tensors), has_default);
  }

  std::shared_ptr<models::ScriptedModule> model_;
  std::vector<c10::IValue> defaults_;
  std::vector<size_t> length_arguments_;
};

}  // namespace

ArrayTask::ArrayTask(const TaskSetup& setup, int64_t outputs)
    : data_(setup.data), reader_(setup, data_.inputs(), /*as_stored=*/data_.script != nullptr) {
  if (data_.script) {
    network_ = std::make_unique<ScriptedNetwork>(setup);
  } else {
    network_ = std::make_unique<CompiledNetwork>(setup, reader_, outputs);
  }
}

Batch ArrayTask::collate(const Samples& samples, const Collation& how) const {
  Batch batch{.samples = samples.size(), .count = samples.size()};
  reader_.read(samples, how, batch);
  batch.tensors.push_back(read_targets(samples, how));
  return batch;
}

Value ArrayTask::parse_input(std::string_view text) const {
  if (data_.inputs().size() > 1) {
    throw InputError("{} is one input, and the model takes {}. Give a dataset with --data.", excerpt(text),
                     data_.inputs().size());
  }
  const FieldSpec& input = data_.input();
  if (input.layout.encoded) return read_image(text, *this);
  if (input.layout.ragged && input.legend.vocabulary) {
    return value_of(ElementType::int32, input.legend.vocabulary->encode(text));
  }
  const std::vector<int64_t>& shape = input.layout.shape;
  const std::vector<std::string_view> words = split(text, ", \t\r[]");
  std::vector<double> numbers;
  for (const std::string_view word : words) {
    if (const auto number = parse_real(word)) numbers.push_back(*number);
  }
  const int64_t rows = input.layout.ragged ? std::ssize(numbers) / product(shape) : 1;
  if (numbers.size() != words.size() || std::ssize(numbers) != rows * product(shape)) {
    throw InputError(
        "{} is neither a file that exists, nor {}{} with commas or spaces between. The model takes inputs of "
        "shape {}.",
        excerpt(text), input.layout.ragged ? "rows of " : "", pluralize(product(shape), "number"),
        shape_text(shape));
  }
  const auto is_whole = [](double number) {
    return number == std::floor(number) && std::abs(number) < 0x1p63;
  };
  if (data_.script && !is_float(input.layout.element) && !std::ranges::all_of(numbers, is_whole)) {
    throw InputError("{} is not all whole numbers, which the model takes. Round them.", excerpt(text));
  }
  return value_of(ElementType::float64, numbers);
}

Batch ArrayTask::collate_inputs(std::span<const Inputs> samples) const {
  Batch batch{.samples = std::ssize(samples)};
  reader_.stack(samples, batch);
  return batch;
}

NamedTensors ArrayTask::view(const Batch& batch) const {
  NamedTensors tensors = FieldReader::named(inputs_of(batch));
  tensors.emplace_back(data_.target().name, batch.tensors.back());
  return tensors;
}

at::Tensor ArrayTask::forward(const Batch& batch, Dropout& dropout) {
  const at::Tensor outputs = network_->forward(inputs_of(batch), dropout);
  const bool has_rows = outputs.dim() > 0 && outputs.size(0) == batch.samples && outputs.is_floating_point();
  // A model that ends in `squeeze()` also drops the batch axis if the batch has one sample.
  const bool squeezed = batch.samples == 1 && outputs.is_floating_point() && !shape_mismatch(outputs.sizes());
  const std::optional<std::string> wanted =
      has_rows ? shape_mismatch(outputs.sizes().slice(1)) : "a row of floats";
  if (!wanted || squeezed) return outputs.reshape({batch.samples, -1}).to(at::kFloat);
  throw InputError(
      "the model returned {} {} for {}, but each needs {}. Change its last layer, or the target.",
      outputs.is_floating_point() ? "floats of shape" : "integers of shape", shape_text(outputs.sizes()),
      pluralize(batch.samples, "sample"), *wanted);
}

}  // namespace dtrain::tasks
