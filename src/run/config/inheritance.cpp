#include "run/config/inheritance.hpp"

#include "dtrain/run/config/config.hpp"

namespace dtrain::run {
namespace {

const TaskKind* find_task(const std::string& name) {
  const auto found = std::ranges::find(task_kinds(), lower_case(name), &TaskKind::name);
  return found == task_kinds().end() ? nullptr : &*found;
}

/// Decides which of the old run's settings the new run takes over.
class Inheritance {
 public:
  Inheritance(const config::Settings& source, const config::Settings& named)
      : source_(source), named_(named) {
    const TaskKind* old_task = find_task(config::last_value(source, "task"));
    const TaskKind* task = find_task(chosen("task"));
    same_task_ = task == old_task;
    keys_of_tasks_ = config::keys_of_other_kinds(task_kinds(), {});
    same_fields_ = same_task_ || (task != nullptr && old_task != nullptr && task->input == old_task->input &&
                                  task->target == old_task->target);
    same_inputs_ = same_fields_ || (task != nullptr && old_task != nullptr && task->takes_array_models &&
                                    old_task->takes_array_models);
    const std::string old_model = config::last_value(source, "model.name");
    same_model_ = !was_scripted() && !is_named("model.file") && chosen("model.name") == old_model &&
                  (same_task_ || (task != nullptr && std::ranges::count(task->model_names(), old_model) > 0));
  }

  [[nodiscard]] bool takes(const config::Setting& setting, const config::Keys& keys) const {
    const std::string& name = setting.key;
    if (is_named(name)) return false;
    const auto key = std::ranges::find(keys.all(), name, &config::Key::name);
    // The note of a plug-in that was left out is no key. It explains an unknown task or model.
    if (key == keys.all().end()) return name.starts_with("plugin");
    if (name == "task" || name == "plugin") return true;
    if (name.starts_with("model.")) return takes_model_key(*key);
    if (name == "data.normalize") return same_fields_ && setting.value == "utterance";
    if (name == "data.input") return same_inputs_;
    if (name == "data.target" || name == "data.fields") return same_fields_;
    // The size in training belongs to the old run's recipe, as its augmentation does.
    if (name == "image.train_size") return false;
    if (name.starts_with("image.")) return same_inputs_;
    return same_task_ && (name.starts_with("decode.") || name == "valid.bleu_tokens");
  }

 private:
  [[nodiscard]] bool takes_model_key(const config::Key& key) const {
    const std::string& name = key.name;
    const bool keeps_script = was_scripted() && !is_named("model.name");
    if (name == "model.file" || name == "model.allow_traced") {
      return keeps_script && same_inputs_ && !is_named("model.file");
    }
    if (name == "model.ops") return keeps_script;
    if (name == "model.pad_id" || name == "model.start_id" || name == "model.end_id" ||
        name == "model.waveform") {
      return keeps_script && same_task_ && !is_named("model.file");
    }
    // These keys size the layers that a task adds to any model.
    if (std::ranges::count(keys_of_tasks_, name) > 0) return same_task_;
    // The number of classes is taken over once the data is known.
    if (name == "model.classes" || name == "model.freeze") return false;
    return same_model_ && (key.on_resume == config::OnResume::fixed || name == "model.options");
  }

  [[nodiscard]] bool is_named(std::string_view key) const {
    const std::string value = lower_case(config::last_value(named_, key));
    return !value.empty() && value != "auto";
  }

  [[nodiscard]] std::string chosen(std::string_view key) const {
    return lower_case(config::last_value(is_named(key) ? named_ : source_, key));
  }

  [[nodiscard]] bool was_scripted() const { return !config::last_value(source_, "model.file").empty(); }

  const config::Settings& source_;
  const config::Settings& named_;
  std::vector<std::string> keys_of_tasks_;
  bool same_task_ = false;
  /// Whether the two tasks read the same kinds of input and target, as ctc and transducer do.
  bool same_fields_ = false;
  bool same_inputs_ = false;
  bool same_model_ = false;
};

}  // namespace

config::Settings inherited_settings(const config::Settings& source, const config::Settings& named) {
  const Inheritance inheritance(source, named);
  Config scratch;
  const config::Keys keys = scratch.keys();
  config::Settings inherited = source;
  std::erase_if(inherited, [&](const config::Setting& setting) { return !inheritance.takes(setting, keys); });
  return inherited;
}

config::Settings extract_field_names(config::Settings& settings) {
  const auto names_fields = [](const config::Setting& setting) {
    return setting.key == "data.input" || setting.key == "data.target" || setting.key == "data.fields";
  };
  config::Settings extracted;
  std::ranges::copy_if(settings, std::back_inserter(extracted), names_fields);
  std::erase_if(settings, names_fields);
  return extracted;
}

std::vector<std::string> fields_of_dataset(const fs::path& path) {
  std::vector<std::string> fields;
  catch_exception([&] { fields = shards::Shard::fields_in(shards::DatasetFiles::find(path).files.at(0)); });
  return fields;
}

config::Settings naming_only(const std::vector<std::string>& fields, config::Settings settings) {
  const auto is_field = [&](std::string_view name) {
    return std::ranges::count(fields, without_leading_slash(std::string(trim(name)))) > 0;
  };
  std::erase_if(settings, [&](const config::Setting& setting) {
    return !std::ranges::all_of(split(setting.value, ","), is_field);
  });
  return settings;
}

}  // namespace dtrain::run
