#include "dtrain/tasks/data_spec.hpp"

#include <algorithm>
#include <cmath>

#include "dtrain/core/error.hpp"
#include "dtrain/shards/audio_field.hpp"

namespace dtrain {
namespace {

ElementType element_named(const std::string& name) {
  for (int i = 0; i <= static_cast<int>(ElementType::float64); ++i) {
    if (name_of(static_cast<ElementType>(i)) == name) return static_cast<ElementType>(i);
  }
  throw InputError("there is no element type '{}'", name);
}

/// A model is built from a checkpoint's spec, so sizes that no dataset has are refused first.
FieldSpec checked(FieldSpec field) {
  double values = 1;
  for (const int64_t extent : field.layout.shape) values *= extent < 0 ? NAN : static_cast<double>(extent);
  const auto is_positive = [](double deviation) { return deviation > 0; };
  if (values <= shards::Shard::kMaxValueBytes && field.ids >= 0 && field.ids <= kMaxIds &&
      field.excess_tokens >= 0 && field.excess_tokens <= kMaxIds &&
      (!field.is_waveform || field.legend.features) && field.mean.size() == field.deviation.size() &&
      std::ranges::all_of(field.deviation, is_positive)) {
    return field;
  }
  throw InputError("its field {} has impossible sizes or statistics", excerpt(field.name));
}

FieldSpec field_from_json(const Json& json, const std::string& default_name) {
  return checked({.layout = {.ragged = json.at("ragged"),
                             .shape = json.at("shape").get<std::vector<int64_t>>(),
                             .element = element_named(json.at("type")),
                             .encoded = json.value("encoded", false),
                             .units = json.value("units", "")},
                  .legend = shards::FieldMetadata::from_json(json),
                  .ids = json.at("ids"),
                  .name = json.value("name", default_name),
                  .mean = json.value("mean", std::vector<double>()),
                  .deviation = json.value("deviation", std::vector<double>()),
                  .excess_tokens = json.value("excess_tokens", int64_t{0}),
                  .is_waveform = json.value("waveform", false)});
}

Json field_to_json(const FieldSpec& field) {
  Json json = {{"name", field.name},
               {"ragged", field.layout.ragged},
               {"shape", field.layout.shape},
               {"type", name_of(field.layout.element)},
               {"ids", field.ids}};
  if (field.layout.encoded) json["encoded"] = true;
  if (!field.layout.units.empty()) json["units"] = field.layout.units;
  if (!field.mean.empty()) json.update({{"mean", field.mean}, {"deviation", field.deviation}});
  if (field.excess_tokens > 0) json["excess_tokens"] = field.excess_tokens;
  if (field.is_waveform) json["waveform"] = true;
  json.update(field.legend.to_json());
  return json;
}

InputError bad_id(const Sample& sample, double id, Role role, int64_t ids) {
  const char* noun = has_classes(role) ? "label" : "token id";
  if (!(id >= 0) || id != std::floor(id) || ids == kMaxIds) {
    return InputError("{} has {} {}, but ids must be whole numbers from 0 to {}. Correct the data{}.",
                      sample.place(), noun, id, with_commas(ids - 1),
                      role == Role::label || role == Role::labels ? ", or give --task regress" : "");
  }
  if (has_classes(role)) {
    return InputError(
        "{} has label {}, but the model has {}. Shard the data again with --like, or set model.classes.",
        sample.place(), id, pluralize(ids, "class"));
  }
  return InputError("{} has token id {}, but the model knows {}. Shard the data again with --like.",
                    sample.place(), id, pluralize(ids, "token"));
}

/// Returns what a field in this role must hold, or null if this layout will do.
const char* unmet_need(const FieldLayout& layout, Role role, bool is_target) {
  const int64_t numbers = product(layout.shape);
  const auto unless = [](bool fits, const char* need) { return fits ? nullptr : need; };
  switch (role) {
    case Role::array:
      return unless((layout.encoded && !is_target) || (!layout.ragged && numbers > 0),
                    "numbers of one fixed shape");
    case Role::any:
      return unless(numbers > 0, "some numbers");
    case Role::label:
      return unless(!layout.ragged && numbers == 1, "one class id, not a one-hot row,");
    case Role::labels:
      return unless(!layout.encoded && numbers > 0, "a class id, or an array of them,");
    case Role::tokens:
      return unless(layout.ragged ? numbers == 1 && !layout.encoded : layout.shape.size() <= 1,
                    "a sequence of token ids");
    case Role::frames:
      return unless(layout.shape.size() == (layout.ragged ? 1 : 2) && numbers > 0,
                    "features of shape [frames, bins]");
    case Role::scene:
      return unless(layout.encoded, "an encoded image");
    case Role::objects:
      return unless(layout.ragged && numbers == 1, "a list of class ids");
    default:
      return nullptr;
  }
}

void check_role(const shards::Shard& shard, size_t field, Role role, bool is_target) {
  const FieldLayout& layout = shard.layout(field);
  const char* needed = unmet_need(layout, role, is_target);
  if (needed == nullptr) return;
  throw InputError("{}: the task needs {} as each sample's {}, but this is {}. Check task and data.{}.",
                   shard.path().string(), needed, is_target ? "target" : "input", layout.str(),
                   is_target ? "target" : "input");
}

void check_has_waveform(const FieldSpec& model, const shards::Shard& shard, size_t field) {
  const int64_t sample_rate = model.legend.features.value_or(shards::FeatureSettings()).sample_rate;
  const shards::AudioField* stored = shard.audio(field);
  if (stored != nullptr && stored->settings.sample_rate == sample_rate) return;
  throw InputError(
      "{0} keeps {1}, but the model takes the waveform at {2} Hz. Shard it again with --store audio "
      "--sample-rate {2}.",
      shard.path().string(),
      stored == nullptr ? "no audio" : fmt::format("audio at {} Hz", stored->settings.sample_rate),
      sample_rate);
}

}  // namespace

void FieldSpec::standardize(const Value& value, std::span<float> out) const {
  if (mean.empty()) return convert_elements(value.element, value.bytes, out);
  // Subtract in double, since a float cannot hold a small spread around a large mean.
  size_t group = 0;
  std::ranges::transform(value.numbers(), out.begin(), [&](double number) {
    const double standard = (number - mean[group]) / deviation[group];
    if (++group == mean.size()) group = 0;
    return static_cast<float>(standard);
  });
}

std::string without_leading_slash(const std::string& path) {
  return path.substr(path.starts_with('/') ? 1 : 0);
}

std::vector<size_t> DataSpec::all() const {
  std::vector<size_t> indices(fields.size());
  std::iota(indices.begin(), indices.end(), 0);
  return indices;
}

std::vector<size_t> DataSpec::inputs() const {
  std::vector<size_t> indices = all();
  if (has_target) std::erase(indices, kTarget);
  return indices;
}

bool DataSpec::has_images() const {
  return std::ranges::any_of(fields, [](const FieldSpec& field) { return field.layout.encoded; });
}

bool DataSpec::has_lengths() const { return std::ranges::any_of(fields, &FieldSpec::has_lengths); }

DataSpec DataSpec::from_json(const Json& json) {
  DataSpec spec{.fields = {field_from_json(json.at("input"), "input")},
                .has_target = json.contains("target")};
  if (spec.has_target) spec.fields.push_back(field_from_json(json["target"], "target"));
  if (json.contains("levels")) {
    spec.levels = {.black = json["levels"].at(0), .white = json["levels"].at(1)};
    if (!std::isnormal(spec.levels->white - spec.levels->black)) throw InputError("its levels span no range");
  }
  for (const Json& field : json.value("more_inputs", Json::array())) {
    spec.fields.push_back(field_from_json(field, ""));
  }
  return spec;
}

Json DataSpec::to_json() const {
  Json json = {{"input", field_to_json(input())}};
  if (has_target) json["target"] = field_to_json(target());
  if (levels) json["levels"] = {levels->black, levels->white};
  for (const size_t field : inputs()) {
    if (field != kInput) json["more_inputs"].push_back(field_to_json(fields[field]));
  }
  return json;
}

std::vector<int64_t> read_ids(const Sample& sample, size_t field, Role role, int64_t ids) {
  const std::vector<double> numbers = sample.read(field).numbers();
  for (const double id : numbers) {
    if (!is_id(id, role, ids)) throw bad_id(sample, id, role, ids);
  }
  return {numbers.begin(), numbers.end()};
}

int64_t read_label(const Sample& sample, size_t field, const FieldSpec& spec) {
  if (!spec.legend.classes_are_values()) return read_ids(sample, field, Role::label, spec.ids).at(0);
  const double stored = sample.read(field).numbers().at(0);
  const std::optional<int64_t> id = spec.legend.class_of(stored);
  if (id && *id < spec.ids) return *id;
  // If the labels are their own ids, model.classes may make room for more than the training set has.
  if (spec.legend.class_of(static_cast<double>(spec.legend.size() - 1)) == spec.legend.size() - 1 &&
      spec.legend.class_of(0) == 0) {
    return read_ids(sample, field, Role::label, spec.ids).at(0);
  }
  throw InputError(
      "{} has label {}, but the model's classes are {}. Correct the data, or give --task regress.",
      sample.place(), stored,
      join_abbreviated(std::span(spec.legend.classes).first(std::min(spec.ids, spec.legend.size()))));
}

void check_same_packing(const FieldSpec& model, const shards::Shard& shard, size_t field) {
  const ElementType trained = model.layout.element;
  if (is_float(trained) || trained != shard.stored_element(field) || !is_float(shard.layout(field).element)) {
    return;
  }
  throw InputError(
      "{}: the model takes {} as plain {}, but this file has a scale for those, and so gives other numbers. "
      "Train a new model on such files, with no model.init.",
      shard.path().string(), excerpt(model.name), name_of(trained));
}

void check_field_fits(const FieldSpec& model, Role role, const shards::Shard& shard, size_t field,
                      const shards::FieldMetadata& legend, bool is_target) {
  if (model.is_waveform) return check_has_waveform(model, shard, field);
  check_role(shard, field, role, is_target);
  check_same_packing(model, shard, field);
  const FieldLayout& layout = shard.layout(field);
  const char* default_name = is_target ? "target" : "input";
  const std::string name = role == Role::any ? model.name : default_name;
  if (legend.features && model.legend.features && legend.features != model.legend.features) {
    throw InputError(
        "{}: its features are {} mel bins of audio at {} Hz, but the model's are {} at {} Hz. Shard it again "
        "with --like and the training set's folder.",
        shard.path().string(), legend.features->mel_bins, legend.features->sample_rate,
        model.legend.features->mel_bins, model.legend.features->sample_rate);
  }
  if ((role == Role::array && !layout.is_compatible_with(model.layout, !is_target)) ||
      (role == Role::any && (!layout.is_compatible_with(model.layout, /*is_input=*/true) ||
                             is_float(layout.element) != is_float(model.layout.element))) ||
      (role == Role::frames && layout.shape.back() != model.layout.shape.back())) {
    throw InputError("{}: its {} is {}, but the model's is {}. Store all shards alike.",
                     shard.path().string(), name, layout.str(), model.layout.str());
  }
  const char* difference = nullptr;
  // Tokens and classes mean the same whichever column they came from.
  const bool is_numbers = !has_ids(role) && !legend.vocabulary;
  if (is_numbers && !legend.columns.empty() && !model.legend.columns.empty() &&
      legend.columns != model.legend.columns) {
    difference = "other columns";
  } else if ((has_ids(role) || role == Role::any) && legend.size() > 0 && model.legend.size() > 0 &&
             legend != model.legend) {
    difference = legend.vocabulary ? "another vocabulary" : "other classes";
  }
  if (difference == nullptr) return;
  throw InputError(
      "{}: its {} has {} than the training set's. Shard it again with --like and the training set's folder.",
      shard.path().string(), name, difference);
}

}  // namespace dtrain
