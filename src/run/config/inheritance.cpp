#include "run/config/inheritance.hpp"

#include "dtrain/run/config/config.hpp"

namespace dtrain::run {
namespace {

const TaskKind* find_task(const std::string& name) {
  const auto found = std::ranges::find(task_kinds(), lower_case(name), &TaskKind::name);
  return found == task_kinds().end() ? nullptr : &*found;
}

/// The fields of a dataset, or none if it cannot be read, which the run itself will report.
std::vector<std::string> fields_of_dataset(const std::string& text) {
  std::vector<std::string> fields;
  catch_exception([&] {
    fs::path path;
    config::values::read(text, path);
    fields = shards::Shard::fields_in(shards::DatasetFiles::find(path).files.at(0));
  });
  return fields;
}

}  // namespace

config::Settings inherited_settings(const config::Settings& source, const config::Settings& named,
                                    bool check_fields) {
  const auto is_named = [&](std::string_view key) {
    const std::string value = lower_case(config::last_value(named, key));
    return !value.empty() && value != "auto";
  };
  const auto chosen = [&](std::string_view key) {
    return lower_case(config::last_value(is_named(key) ? named : source, key));
  };
  const TaskKind* old_task = find_task(config::last_value(source, "task"));
  const TaskKind* task = find_task(chosen("task"));
  const bool same_task = task == old_task;
  const bool same_inputs = same_task || (task != nullptr && old_task != nullptr && task->takes_array_models &&
                                         old_task->takes_array_models);
  const bool was_scripted = !config::last_value(source, "model.file").empty();
  const std::string old_model = config::last_value(source, "model.name");
  const bool takes_script = was_scripted && same_inputs && !is_named("model.file") && !is_named("model.name");
  const bool same_model =
      !was_scripted && !is_named("model.file") && chosen("model.name") == old_model &&
      (same_task || (task != nullptr && std::ranges::count(task->model_names(), old_model) > 0));

  const std::vector<std::string> fields =
      check_fields ? fields_of_dataset(config::last_value(named, "data.train")) : std::vector<std::string>();
  const auto are_in_data = [&](const std::string& list) {
    return !check_fields || std::ranges::all_of(split(list, ","), [&](std::string_view name) {
      return std::ranges::count(fields, without_leading_slash(std::string(trim(name)))) > 0;
    });
  };

  Config scratch;
  const config::Keys keys = scratch.keys();
  const auto is_inherited = [&](const config::Setting& setting) {
    const std::string& name = setting.key;
    const auto key = std::ranges::find(keys.all(), name, &config::Key::name);
    // The note of a plug-in that was left out is no key. It explains an unknown task or model.
    if (key == keys.all().end()) return name.starts_with("plugin");
    if (name == "task" || name == "plugin") return true;
    if (name == "model.file" || name == "model.allow_traced") return takes_script;
    if (name == "model.ops") return was_scripted && !is_named("model.name");
    // The number of classes and the statistics are taken over once the data is known.
    if (name == "model.classes" || name == "model.freeze") return false;
    if (name == "data.normalize") return same_task && setting.value == "utterance";
    if (name.starts_with("model."))
      return same_model && (key->on_resume == config::OnResume::fixed || name == "model.options");
    if (name == "data.input") return same_inputs && are_in_data(setting.value);
    if (name == "data.target" || name == "data.fields") return same_task && are_in_data(setting.value);
    if (name.starts_with("image.")) return same_inputs;
    return same_task && (name.starts_with("decode.") || name == "valid.bleu_tokens");
  };
  config::Settings inherited = source;
  std::erase_if(inherited, [&](const config::Setting& setting) {
    return is_named(setting.key) || !is_inherited(setting);
  });
  return inherited;
}

}  // namespace dtrain::run
