#include "arguments.hpp"

#include <ATen/ATen.h>

#include "dtrain/core/error.hpp"
#include "dtrain/core/units.hpp"

namespace dtrain::models::exported {
namespace {

using Part = Arguments::Source::Part;

std::string names_text(std::span<const InputForm> inputs) {
  return join_abbreviated(
      c10::fmap(inputs, [](const InputForm& input) { return printable_line(input.name); }));
}

std::optional<size_t> place_of(std::span<const InputForm> inputs, std::string_view name) {
  const auto found = std::ranges::find(inputs, name, &InputForm::name);
  return found == inputs.end() ? std::nullopt : std::optional<size_t>(found - inputs.begin());
}

/// 1 at each sample's own positions, and 0 in its padding.
at::Tensor mask_of(const ModelInput& input, at::ScalarType type) {
  const at::Tensor& values = input.values;
  if (!input.lengths.defined()) return values.new_ones({}, type).expand({values.size(0), values.size(1)});
  return (at::arange(values.size(1), input.lengths.options()) < input.lengths.unsqueeze(1)).to(type);
}

}  // namespace

std::string Arguments::signature() const {
  return fmt::format("forward({})",
                     join(c10::fmap(examples_, [](const auto& example) { return example.name; }), ", "));
}

bool Arguments::is_list_of_integers(size_t argument) const {
  return examples_[argument].shape.size() == 1 && !c10::isFloatingType(types_[argument]);
}

Arguments::Source Arguments::source_of_mask(std::string_view name, const std::deque<size_t>& in_order) const {
  if (const std::optional<size_t> stored = place_of(inputs_, name)) return {.input = *stored};
  return {.input = name.starts_with("decoder") ? in_order.back() : in_order.front(), .part = Part::mask};
}

std::deque<size_t> Arguments::inputs_in_order() const {
  std::deque<size_t> indices;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const std::string& name = inputs_[i].name;
    if (!is_mask(name) || std::ranges::count(examples_, name, &pt2::Package::Example::name) == 0) {
      indices.push_back(i);
    }
  }
  return indices;
}

void Arguments::take_in_order(std::span<const InputForm> inputs) {
  inputs_.assign(inputs.begin(), inputs.end());
  const std::deque<size_t> in_order = inputs_in_order();
  std::deque<size_t> waiting = in_order;
  // The inputs that have been given, and whose lengths have not.
  std::deque<size_t> measurable;
  for (size_t i = 0; i < examples_.size() && !in_order.empty(); ++i) {
    const std::string& name = examples_[i].name;
    const bool says_length = name.find("len") != std::string::npos && !place_of(inputs, name);
    if (is_mask(name)) {
      sources_.push_back(source_of_mask(name, in_order));
    } else if (name == "token_type_ids" && waiting.empty()) {
      sources_.push_back({.input = in_order.front(), .part = Part::zeros});
    } else if (is_list_of_integers(i) && !measurable.empty() &&
               (says_length || (waiting.empty() && name != "labels"))) {
      sources_.push_back({.input = measurable.front(), .part = Part::lengths});
      measurable.pop_front();
    } else if (!waiting.empty()) {
      sources_.push_back({.input = waiting.front()});
      if (inputs[waiting.front()].is_ragged) measurable.push_back(waiting.front());
      waiting.pop_front();
    } else {
      throw InputError(
          "was exported as {}, but this task and data.input give only {}, so nothing is left for {}. Leave "
          "that out "
          "of the example, or list a field for it in data.input. A model that works out its own loss needs "
          "--task script.",
          signature(), names_text(inputs), name);
    }
  }
  if (waiting.empty() && !in_order.empty()) return;
  throw InputError(
      "was exported as {}, but this task and data.input give {}. Export it with an example of each.",
      signature(), names_text(inputs));
}

void Arguments::take_by_name(std::span<const InputForm> inputs) {
  constexpr std::string_view kSuffix = "_length";
  inputs_.assign(inputs.begin(), inputs.end());
  for (const pt2::Package::Example& example : examples_) {
    const std::string& name = example.name;
    const std::optional<size_t> measured =
        name.ends_with(kSuffix) ? place_of(inputs, name.substr(0, name.size() - kSuffix.size()))
                                : std::nullopt;
    if (const std::optional<size_t> input = place_of(inputs, name)) {
      sources_.push_back({.input = *input});
    } else if (measured) {
      sources_.push_back({.input = *measured, .part = Part::lengths});
    } else if (name == "attention_mask" && !sources_.empty()) {
      sources_.push_back({.input = sources_.front().input, .part = Part::mask});
    } else if (const auto is_named =
                   [&](const auto& other) { return place_of(inputs, other.name).has_value(); };
               std::ranges::none_of(examples_, is_named)) {
      sources_.clear();
      return take_in_order(inputs);
    } else {
      throw InputError(
          "was exported as {}, but the data has no field {}, only {}. Rename the argument, or check "
          "data.fields.",
          signature(), name, names_text(inputs));
    }
  }
}

at::Tensor Arguments::converted(size_t argument, const ModelInput& input) const {
  const at::Tensor& values = input.values;
  const pt2::Package::Example& example = examples_[argument];
  const at::ScalarType type = types_[argument];
  const Part part = sources_[argument].part;
  const size_t axes = part == Part::values ? values.dim() : 1 + (part == Part::lengths ? 0 : 1);
  const bool loses_fractions =
      part == Part::values && values.is_floating_point() && !c10::isFloatingType(type);
  if (axes != example.shape.size() || loses_fractions || (part != Part::values && values.dim() < 2)) {
    throw InputError(
        "was exported with {} {} as its argument {}, but the field {} gives {} {}. Export it with a batch "
        "like "
        "the data's.",
        c10::isFloatingType(type) ? "floats of shape" : "integers of shape", shape_text(example.shape),
        example.name, excerpt(input.name),
        values.is_floating_point() ? "floats of shape" : "integers of shape", shape_text(values.sizes()));
  }
  if (part == Part::mask) return mask_of(input, type);
  if (part == Part::zeros) return values.new_zeros({values.size(0), values.size(1)}, type);
  if (part == Part::values) return values.to(type);
  return input.lengths.defined() ? input.lengths.to(type)
                                 : values.new_full({values.size(0)}, values.size(1), type);
}

std::vector<at::Tensor> Arguments::make(std::span<const ModelInput> inputs) const {
  std::vector<at::Tensor> arguments;
  for (size_t i = 0; i < sources_.size(); ++i) {
    const size_t wanted = sources_[i].input;
    const auto input = inputs.size() == inputs_.size()
                           ? inputs.begin() + static_cast<int64_t>(wanted)
                           : std::ranges::find(inputs, inputs_[wanted].name, &ModelInput::name);
    arguments.push_back(input == inputs.end() ? at::Tensor() : converted(i, *input));
  }
  return arguments;
}

void Arguments::fill_missing(std::vector<at::Tensor>& arguments,
                             std::span<const pt2::Condition> conditions) const {
  const auto present = std::ranges::find_if(arguments, &at::Tensor::defined);
  if (present == arguments.end()) {
    throw InputError("was exported as {}, and the data has none of those. Check data.fields.", signature());
  }
  const at::Tensor& like = *present;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (arguments[i].defined()) continue;
    std::vector<int64_t> shape = examples_[i].shape;
    shape[0] = like.size(0);
    for (const pt2::Condition& condition : conditions) {
      std::vector<pt2::Condition::Axis> axes = condition.axes();
      if (axes.size() != 2 || condition.text.find("==") == std::string::npos) continue;
      if (axes[1].argument == i) std::swap(axes[0], axes[1]);
      const at::Tensor& other = arguments[axes[1].argument];
      if (axes[0].argument == i && other.defined()) shape[axes[0].axis] = other.sizes()[axes[1].axis];
    }
    arguments[i] = like.new_zeros(shape, types_[i]);
  }
}

void Arguments::check(std::span<const at::Tensor> arguments,
                      std::span<const pt2::Condition> conditions) const {
  const auto shapes = c10::fmap(arguments, [](const at::Tensor& argument) { return argument.sizes().vec(); });
  for (const pt2::Condition& condition : conditions) {
    if (condition.holds(shapes)) continue;
    std::set<std::string> involved;
    bool is_of_ragged = false;
    for (const auto& [argument, axis] : condition.axes()) {
      involved.insert(
          fmt::format("{} has the shape {}", examples_[argument].name, shape_text(shapes[argument])));
      is_of_ragged |= axis == 1 && inputs_[sources_[argument].input].is_ragged;
    }
    throw InputError("cannot take this batch: its argument {}, but the graph needs {}. {}.{}{}",
                     join(std::vector(involved.begin(), involved.end()), " and "), condition.text,
                     is_of_ragged
                         ? "Leave such samples out of the data, or of training with bucket.max_length; or "
                           "change the model, and export it again"
                         : "Export the model with an example of the data's shape, or change it to take that",
                     condition.line.empty() ? "" : "\n  ", condition.line);
  }
}

}  // namespace dtrain::models::exported
