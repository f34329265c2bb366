#include "dtrain/tasks/configured_task.hpp"

#include "dtrain/core/units.hpp"
#include "dtrain/device/device.hpp"
#include "tasks/conversions.hpp"

namespace dtrain::tasks {
namespace {

std::string parse_normalize(const std::string& text) {
  if (text == "auto" || text == "none") return text;
  std::vector<std::string_view> words = split(text, ", ");
  std::vector<std::string> chosen;
  for (const char* word : {"input", "target", "utterance"}) {
    if (std::erase(words, word) > 0) chosen.emplace_back(word);
  }
  if (chosen.empty() || !words.empty()) {
    throw InputError("choose auto or none, or any of input, target and utterance, with commas");
  }
  return join(chosen, ", ");
}

/// Gives each value its own statistics if `by_value`, or if the array is a list. Otherwise a model may slide
/// over the array, so only its channels have their own. An array of two axes is a map with no channels if its
/// rows are long, and the model `may_slide`.
Standardization grouped(Standardization wanted, const std::vector<int64_t>& shape, bool by_value,
                        bool may_slide) {
  constexpr int64_t kMaxListed = 1 << 18;
  const int64_t max_channels = shape.size() == 2 && may_slide ? 16 : 256;
  const bool can_list_all = product(shape) <= kMaxListed;
  if ((by_value || shape.size() < 2) && can_list_all) {
    wanted.groups = product(shape);
  } else if (loader::has_channels_first(shape)) {
    wanted.groups = can_list_all ? shape[0] : 1;
    wanted.run = can_list_all ? shape[1] * shape[2] : 1;
  } else if (shape.back() <= max_channels && shape.back() != shape[shape.size() - 2]) {
    // Two last axes of one length are those of an image with no channels, or of a volume.
    wanted.groups = shape.back();
  }
  return wanted;
}

std::string stored_form(const FieldSpec& field) {
  if (!field.is_waveform || !field.legend.features) return field.layout.str();
  return fmt::format("waveform at {} Hz", with_commas(field.legend.features->sample_rate));
}

}  // namespace

void FieldConfig::declare_fields(config::Keys& keys) {
  keys.add("data.input", input,
           "the input's field, or its path within the HDF5 files; or several, with commas")
      .resume(config::OnResume::fixed);
  keys.add("data.target", target, "the target's field, or its path within the HDF5 files")
      .resume(config::OnResume::fixed);
  keys.add_list("data.fields", fields, "the fields that a model of task script gets; all of them by default")
      .resume(config::OnResume::fixed);
  keys.add("data.normalize", normalize,
           "what is scaled to mean 0 and variance 1: none, or any of input, target and utterance, with "
           "commas; auto is an mlp's inputs and a built-in model's regression targets")
      .resume(config::OnResume::fixed)
      .read = [this](std::string_view text) { normalize = parse_normalize(lower_case(text)); };
}

ConfiguredTask::ConfiguredTask(const std::string& name, FieldConfig fields, TaskSetup setup)
    : fields_(std::move(fields)),
      setup_(std::move(setup)),
      training_(task_kind(name)),
      evaluation_(training_) {
  setup_.normalize = fields_.normalizes("utterance");
  training_.slowest_speed = setup_.augment.slowest_speed();
  training_.fastest_speed = setup_.augment.fastest_speed();
  if (training_.adapt == nullptr) return;
  training_.adapt(training_, setup_, /*training=*/true);
  evaluation_.adapt(evaluation_, setup_, /*training=*/false);
}

void ConfiguredTask::check_augmentation(const DataSpec& spec) const {
  const bool has_policy = setup_.augment.has_policy();
  if (!(setup_.augment.changes_images() || has_policy) || detects()) return;
  const FieldLayout& input = spec.input().layout;
  if (setup_.augment.flip || setup_.augment.crop > 0) {
    loader::check_channels_are_last(setup_.augment.flip ? "augment.flip" : "augment.crop", input.shape);
  }
  for (const size_t index : spec.all()) {
    const FieldSpec& field = spec.fields[index];
    const FieldLayout& layout = field.layout;
    if (layout.encoded || (!spec.is_target(index) && !spec.has_images())) continue;
    const bool follows =
        spec.is_target(index) && training_.augments_target && has_same_pixels(spec.input(), field);
    if (follows && !has_policy) continue;
    const auto axes = std::ranges::count_if(layout.shape, [](int64_t extent) { return extent > 1; });
    const bool is_flattened_image =
        input.shape.size() > 1 && std::ranges::min(loader::height_and_width(input.shape)) > 1 &&
        product(layout.shape) % product(loader::height_and_width(input.shape)) == 0;
    if (axes + (layout.ragged ? 1 : 0) < 2 && !is_flattened_image && !follows) continue;
    if (has_policy) {
      throw InputError(
          "augment.policy would shear and rotate the image, but not {} ({}) with it. Leave it out.",
          excerpt(field.name), layout.str());
    }
    throw InputError(
        "augment.flip, augment.crop and augment.area would move the image, but cannot move {} ({}) with it. "
        "Turn them off. Tasks regress and classify move a target along if both are arrays of the same "
        "[height, width].",
        excerpt(field.name), layout.str());
  }
}

std::vector<Standardization> ConfiguredTask::standardizations(const DataSpec& spec) const {
  const bool is_built_in = model() != nullptr && model()->is_built_in;
  const bool is_auto = fields_.normalize == "auto" && is_built_in;
  const bool needs_inputs = model() != nullptr && model()->needs_standard_inputs;
  std::vector<Standardization> chosen;
  if (fields_.normalizes("input") || (is_auto && training_.normalizes_inputs && needs_inputs)) {
    for (const size_t index : spec.inputs()) {
      const FieldLayout& layout = spec.fields[index].layout;
      // Bytes are pixels, and a user's model gets integers as integers.
      if (layout.element == ElementType::uint8 || (model() == nullptr && !is_float(layout.element))) continue;
      chosen.push_back(grouped({.field = index, .is_asked_for = !is_auto}, layout.shape, needs_inputs,
                               /*may_slide=*/!needs_inputs));
    }
    if (chosen.empty() && !is_auto) {
      throw InputError("data.normalize input is for real numbers, but the input is {}. Leave it out.",
                       spec.input().layout.str());
    }
  }
  if (fields_.normalizes("target") || (is_auto && training_.normalizes_targets)) {
    const std::vector<int64_t>& shape = spec.target().layout.shape;
    const bool by_value = spec.target().targets() == product(shape);
    chosen.push_back(
        grouped({.field = kTarget, .is_asked_for = !is_auto}, shape, by_value, /*may_slide=*/!is_built_in));
  }
  return chosen;
}

std::string ConfiguredTask::normalize_in(const DataSpec& spec) const {
  if (setup_.normalize) return fields_.normalize;
  const auto is_standardized = [&](size_t field) { return !spec.fields[field].mean.empty(); };
  std::vector<std::string> words;
  if (std::ranges::any_of(spec.inputs(), is_standardized)) words.emplace_back("input");
  if (spec.has_target && is_standardized(kTarget)) words.emplace_back("target");
  return words.empty() ? "none" : join(words, ", ");
}

std::vector<std::string> ConfiguredTask::field_names() const {
  if (training_.takes_all_fields()) return fields_.fields;
  std::vector<std::string> names;
  for (const std::string_view name : split(fields_.input, ",")) names.emplace_back(trim(name));
  if (names.empty()) throw InputError("data.input is empty. Name a field.");
  if (training_.target != Role::none) names.insert(names.begin() + kTarget, fields_.target);
  if (training_.has_annotations()) {
    const std::vector<std::string> more = training_.annotations(!setup_.model.file.empty());
    names.insert(names.end(), more.begin(), more.end());
  }
  return names;
}

DataSpec ConfiguredTask::spec_for_model(const DataSpec& train, std::span<const DataSpec> valid) const {
  TaskSetup setup = setup_;
  setup.data = train;
  for (size_t field = 0; field < train.fields.size(); ++field) {
    FieldSpec& spec = setup.data.fields[field];
    const Role role = training_.role(field);
    // Without a vocabulary, the model must also cover the token ids that occur only in a validation set.
    if (role == Role::tokens && spec.legend.size() == 0) {
      for (const DataSpec& set : valid) spec.ids = std::max(spec.ids, set.fields[field].ids);
    }
    if (has_classes(role)) spec.ids = setup.model.classes.value_or(spec.ids);
  }
  if (training_.adapt_data != nullptr) training_.adapt_data(setup);
  return setup.data;
}

std::unique_ptr<Task> ConfiguredTask::make(const DataSpec& spec,
                                           std::shared_ptr<const loader::NoiseSet> noise) const {
  // A plug-in's layers may draw their first weights from Torch's default generator.
  device::seed_torch(c10::kCPU, RandomKey(setup_.seed).with("weights"));
  TaskSetup setup = setup_;
  setup.data = spec;
  setup.image.levels = spec.levels;
  setup.noise = std::move(noise);
  return training_.make(setup);
}

void ConfiguredTask::find_waveform(const std::string& script, DataSpec& spec) const {
  if (training_.input != Role::frames && !training_.takes_all_fields()) return;
  const auto field =
      std::ranges::find_if(spec.fields, [](const FieldSpec& one) { return one.legend.features.has_value(); });
  if (field != spec.fields.end()) {
    field->is_waveform = models::takes_waveform(script, setup_.model, field->name);
  } else if (setup_.model.waveform.value_or(false)) {
    throw InputError(
        "model.waveform needs stored audio, and data.train has none. Make it with dtrain-shard audio and "
        "--store audio.");
  }
}

void ConfiguredTask::check_keeps_audio(const shards::Shard& shard) const {
  if (!setup_.augment.changes_audio()) return;
  for (size_t field = 0; field < shard.field_count(); ++field) {
    if (shard.audio(field) != nullptr) return;
  }
  throw InputError(
      "augment.speeds and augment.noise change the audio itself, but {} keeps none. Make it with "
      "dtrain-shard "
      "audio and --store audio, or leave them out.",
      shard.path().string());
}

Value ConfiguredTask::read_input(const Sample& sample, size_t field, const DataSpec& spec, size_t index) {
  if (spec.fields.at(index).is_waveform) {
    return value_of(ElementType::float32, sample.shard->read_audio(field, sample.index));
  }
  return spec.script ? sample.shard->read_with_nan(field, sample.index) : sample.read(field);
}

int64_t ConfiguredTask::input_length(const Value& value, const FieldSpec& input) const {
  if (input.is_waveform && input.legend.features) {
    return audio::count_frames(value.size(), input.legend.features->sample_rate);
  }
  if (training_.input == Role::frames) return value.size() / input.layout.shape.back();
  if (training_.input == Role::tokens) return value.size();
  return input.has_lengths() ? value.size() / product(input.layout.shape) : 0;
}

void ConfiguredTask::check_input(const Sample& sample, size_t field, const shards::FieldMetadata& legend,
                                 const DataSpec& spec, size_t index) const {
  const Role role = training_.role(index);
  check_field_fits(spec.fields.at(index), role, *sample.shard, field, legend, /*is_target=*/false);
  if (role == Role::tokens) read_ids(sample, field, role, spec.fields[index].ids);
}

std::string ConfiguredTask::describe_fields(const DataSpec& spec) const {
  std::vector<std::string> texts;
  std::vector<size_t> order = spec.inputs();
  const bool named = order.size() > 1 || !spec.has_target;
  if (spec.has_target) order.push_back(kTarget);
  for (const size_t index : order) {
    const FieldSpec& field = spec.fields[index];
    const Role role = training_.role(index);
    const bool is_target = spec.is_target(index);
    const char* default_name = is_target ? "target" : "input";
    std::string& text = texts.emplace_back(fmt::format(
        "{} {}", named ? field.name : default_name,
        has_ids(role) ? pluralize(field.ids, role == Role::label || role == Role::labels ? "class" : "token")
                      : stored_form(field)));
    if (field.layout.encoded) {
      text += fmt::format(", cut to {0}×{0}", setup_.image.size);
      if (setup_.image.train_size) text += fmt::format(" ({0}×{0} in training)", *setup_.image.train_size);
      if (spec.levels) {
        text += fmt::format(", with levels from {:g} to {:g}", spec.levels->black, spec.levels->white);
      }
    } else if (role == Role::array && !is_target && field.layout.element == ElementType::uint8) {
      text += ", divided by 255";
    }
    if (!field.mean.empty()) text += ", normalised";
  }
  return join(texts, "; ");
}

std::string validation_text(const Json& event) {
  std::string text;
  for (const auto& [name, value] : event.items()) {
    if (!value.is_number_float() || name == "seconds" || (name == "cut_short" && value == 0) ||
        (name == "top5" && value == 1) ||
        (event.contains("map50") && (name.find("map_") != std::string::npos || name.starts_with("mar_")))) {
      continue;
    }
    const bool is_percentage = name == "accuracy" || name == "top5" || name == "f1" || name == "miou" ||
                               name == "wer" || name == "cer" || name == "cut_short";
    text += is_percentage ? fmt::format("{} {:.2f}%  ", name, 100 * value.get<double>())
                          : fmt::format("{} {:.4g}  ", name, value.get<double>());
  }
  if (const int64_t lost = event.value("target_too_long", 0); lost > 0) {
    text += fmt::format("target_too_long {}  ", with_commas(lost));
  }
  return text + fmt::format("({}, {})", pluralize(event["count"], "sample"), duration_text(event["seconds"]));
}

std::string per_target_text(const Json& event) {
  const Json targets = event.value("targets", Json::array());
  std::string text;
  for (size_t i = 0; targets.is_array() && targets.size() > 1 && i < targets.size(); ++i) {
    text += fmt::format("\n  target {:<3} mae {:<10.4g} rmse {:<10.4g} r2 {:.4g}", i,
                        targets[i]["mae"].get<double>(), targets[i]["rmse"].get<double>(),
                        targets[i]["r2"].get<double>());
  }
  return text;
}

}  // namespace dtrain::tasks
