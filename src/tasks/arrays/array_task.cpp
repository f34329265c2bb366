#include "array_task.hpp"

#include <ATen/ATen.h>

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

class UserNetwork final : public Network {
 public:
  UserNetwork(const TaskSetup& setup, FieldReader& reader) : model_(setup.load_user_model()) {
    model_->take_in_order(forms_of(setup.data, setup.data.inputs()));
    reader.pad_for(*model_);
  }

  [[nodiscard]] torch::nn::Module& module() override { return *model_; }
  [[nodiscard]] std::optional<std::string> capture_obstacle() const override {
    return model_->capture_obstacle();
  }

  at::Tensor forward(const std::vector<FieldReader::Field>& inputs, Dropout& dropout) override {
    return model_->forward(inputs, dropout, /*reusable=*/nullptr).values();
  }

 private:
  std::shared_ptr<models::UserModel> model_;
};

}  // namespace

ArrayTask::ArrayTask(const TaskSetup& setup, int64_t outputs)
    : data_(setup.data), reader_(setup, data_.inputs(), /*as_stored=*/data_.script != nullptr) {
  if (data_.script) {
    network_ = std::make_unique<UserNetwork>(setup, reader_);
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
  NamedTensors tensors = models::with_lengths(inputs_of(batch));
  tensors.emplace_back(data_.target().name, batch.tensors.back());
  return tensors;
}

at::Tensor ArrayTask::forward(const Batch& batch, Dropout& dropout) {
  const at::Tensor outputs = run_network(batch, dropout);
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
