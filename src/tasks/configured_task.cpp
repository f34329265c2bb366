#include "dtrain/tasks/configured_task.hpp"

#include "dtrain/core/units.hpp"
#include "dtrain/device/device.hpp"

namespace dtrain::tasks {

void FieldConfig::declare_fields(config::Keys& keys) {
  keys.add("data.input", input,
           "the input's field, or its path within the HDF5 files; or several, with commas")
      .resume(config::OnResume::fixed);
  keys.add("data.target", target, "the target's field, or its path within the HDF5 files")
      .resume(config::OnResume::fixed);
  keys.add_list("data.fields", fields, "the fields that a model of task script gets; all of them by default")
      .resume(config::OnResume::fixed);
  keys.add("data.normalize", normalize,
           "what is scaled to mean 0 and variance 1, each feature bin of an utterance or each target of "
           "regress")
      .one_of({"none", "utterance", "target"})
      .resume(config::OnResume::fixed);
}

ConfiguredTask::ConfiguredTask(const std::string& name, FieldConfig fields, TaskSetup setup)
    : fields_(std::move(fields)),
      setup_(std::move(setup)),
      training_(task_kind(name)),
      evaluation_(training_) {
  setup_.normalize = fields_.normalize == "utterance";
  if (training_.adapt == nullptr) return;
  training_.adapt(training_, setup_, /*training=*/true);
  evaluation_.adapt(evaluation_, setup_, /*training=*/false);
}

void ConfiguredTask::check_keys(const sampling::BatchConfig& batch,
                                const sampling::BucketConfig& bucket) const {
  const TaskKind& kind = training_;
  const auto refuse = [&](bool given, bool applies, std::string_view what, std::string_view remedy) {
    if (given && !applies) throw InputError("{}, but the task is {}. {}.", what, kind.name, remedy);
  };
  const bool speech = kind.input == Role::frames;
  const bool sequences = kind.has_lengths() && !detects();
  refuse(batch.tokens.has_value(), sequences, "batch.tokens is for sequences", "Give batch.size");
  refuse(batch.seconds.has_value(), speech, "batch.seconds is for audio", "Give batch.size or batch.tokens");
  refuse(batch.quadratic || bucket.min_length || bucket.max_length || !bucket.listed_edges().empty(),
         sequences, "batch.quadratic and the lengths under [bucket] are for sequences", "Leave them out");
  const bool arrays = kind.input == Role::array || kind.input == Role::any;
  refuse(setup_.augment.has_detection_augmentation() || setup_.augment.mosaic_off.amount > 0 ||
             setup_.image.shorter,
         detects(), "image.shorter, and mosaic, scale, shift and the colours under [augment], are for detect",
         "Leave them out");
  refuse(setup_.augment.has_resized_crop() || setup_.augment.crop > 0, !detects(),
         "augment.area and augment.crop would cut objects off", "Give augment.scale and augment.shift");
  refuse(setup_.augment.has_resized_crop(), arrays, "augment.area needs images", "Leave it out");
  refuse(setup_.augment.changes_images(), arrays || detects(), "augment.flip and augment.crop need images",
         "Turn them off");
  refuse(fields_.normalize == "target", kind.normalizes_targets, "data.normalize target is for regress",
         "Leave it out");
  config::refuse_keys_of_other_kinds(task_kinds(), kind.keys, setup_.own, "the task is " + kind.name);
  refuse(!fields_.fields.empty(), kind.takes_all_fields(), "data.fields is for script",
         "Give data.input and data.target");
  refuse(fields_.input != "input" || fields_.target != "target", !kind.takes_all_fields(),
         "data.input and data.target say what is input and what is target", "Give data.fields");
  refuse(fields_.input.find(',') != std::string::npos, arrays, "data.input lists several fields", "Give one");
  refuse(!setup_.model.file.empty(), kind.input == Role::any || detects(),
         "model.file is for classify, regress, detect and script",
         "Give --task script, and work out the loss in the model");
  refuse(setup_.augment.has_spec_augment() || fields_.normalize == "utterance", speech,
         "augment.freq_masks, augment.time_masks and data.normalize are for audio", "Leave them out");
  refuse(setup_.loss.label_smoothing > 0, has_ids(kind.target) && !speech && !detects(),
         "loss.label_smoothing is for classify and seq2seq", "Leave it out");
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

std::unique_ptr<Task> ConfiguredTask::make(const DataSpec& spec) const {
  // A plug-in's layers may draw their first weights from Torch's default generator.
  device::seed_torch(c10::kCPU, RandomKey(setup_.seed).with("weights"));
  TaskSetup setup = setup_;
  setup.data = spec;
  return training_.make(setup);
}

int64_t ConfiguredTask::input_length(const Value& value, const FieldSpec& input) const {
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
        has_ids(role) ? pluralize(field.ids, role == Role::label ? "class" : "token") : field.layout.str()));
    if (field.layout.encoded) {
      text += fmt::format(", cut to {0}×{0}", setup_.image.size);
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
        (event.contains("map50") && (name.starts_with("map_") || name.starts_with("mar_")))) {
      continue;
    }
    const bool is_percentage =
        name == "accuracy" || name == "top5" || name == "wer" || name == "cer" || name == "cut_short";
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
