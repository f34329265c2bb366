#include "array_task.hpp"

#include <ATen/ATen.h>

#include "dtrain/core/error.hpp"

namespace dtrain {
namespace {

template <class T>
Value value_of(Element element, const T& items) {
  const std::span<const std::byte> bytes = std::as_bytes(std::span(items));
  return {.element = element, .bytes = {bytes.begin(), bytes.end()}};
}

}  // namespace

ArrayTask::ArrayTask(const TaskSetup& setup, int64_t outputs)
    : data_(setup.data),
      reader_(setup, data_.inputs(), /*as_stored=*/data_.script != nullptr),
      network_(make_network(setup, reader_, outputs)) {}

Batch ArrayTask::collate(const Samples& samples, const Collation& how) const {
  Batch batch{.samples = samples.size(), .count = samples.size()};
  reader_.read(samples, how, batch);
  const at::Tensor& targets = batch.tensors.emplace_back(empty_targets(samples.size(), how));
  for (int64_t i = 0; i < samples.size(); ++i) put_target(samples[i], targets, i);
  return batch;
}

Value ArrayTask::parse_input(std::string_view text) const {
  if (data_.inputs().size() > 1) {
    throw InputError("{} is one input, and the model takes {}. Give a dataset with --data.", excerpt(text),
                     data_.inputs().size());
  }
  const FieldSpec& input = data_.input();
  if (input.layout.encoded) return read_picture(text, *this);
  if (input.layout.ragged && input.legend.vocabulary) {
    return value_of(Element::int32, input.legend.vocabulary->encode(text));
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
        excerpt(text), input.layout.ragged ? "rows of " : "", counted(product(shape), "number"),
        shape_text(shape));
  }
  const auto is_whole = [](double number) {
    return number == std::floor(number) && std::abs(number) < 0x1p63;
  };
  if (data_.script && !is_real(input.layout.element) && !std::ranges::all_of(numbers, is_whole)) {
    throw InputError("{} is not all whole numbers, which the model takes. Round them.", excerpt(text));
  }
  return value_of(Element::float64, numbers);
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

Json ArrayTask::conventions() const { return {{"uint8_divisor", data_.script ? 1 : 255}}; }

at::Tensor ArrayTask::forward(const Batch& batch, Dropout& dropout) {
  const at::Tensor outputs = network_->forward(inputs_of(batch), dropout);
  const bool has_rows = outputs.dim() > 0 && outputs.size(0) == batch.samples && outputs.is_floating_point();
  // `squeeze()` takes the batch's axis too, when it has one sample.
  const bool squeezed = batch.samples == 1 && outputs.is_floating_point() && !misfit(outputs.sizes());
  const std::optional<std::string> wanted = has_rows ? misfit(outputs.sizes().slice(1)) : "a row of reals";
  if (!wanted || squeezed) return outputs.reshape({batch.samples, -1}).to(at::kFloat);
  throw InputError(
      "the model returned {} {} for {}, but each needs {}. Change its last layer, or the target.",
      outputs.is_floating_point() ? "reals of shape" : "integers of shape", shape_text(outputs.sizes()),
      counted(batch.samples, "sample"), *wanted);
}

at::Tensor ArrayTask::forward(const Batch& batch) {
  Dropout none;
  return forward(batch, none);
}

}  // namespace dtrain
