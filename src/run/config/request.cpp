#include "dtrain/run/config/request.hpp"

#include <cstdlib>

#include "dtrain/checkpoint/checkpoint.hpp"
#include "dtrain/config/settings.hpp"
#include "dtrain/io/glob.hpp"
#include "dtrain/mpi/launch.hpp"
#include "dtrain/mpi/read_on_root.hpp"
#include "dtrain/run/config/plugins.hpp"
#include "dtrain/run/config/saved_run.hpp"
#include "dtrain/run/run_folder.hpp"
#include "run/config/inheritance.hpp"
#include "run/data/several_datasets.hpp"
#include "run/weights/source.hpp"

namespace dtrain::run {
namespace {

using config::last_setting;

/// Looks for the default recipe's data in dtrain's checkout or install prefix, then in the current folder.
fs::path find_default_data(const fs::path& relative) {
  std::error_code error;
  for (fs::path folder = fs::read_symlink("/proc/self/exe", error); folder.has_relative_path();) {
    folder = folder.parent_path();
    for (const fs::path& home : {folder / "share/dtrain", folder}) {
      if (fs::exists(home / relative, error)) return home / relative;
    }
  }
  if (fs::exists(relative, error)) return relative;
  throw InputError(
      "the default recipe needs {}, which is neither here nor in dtrain's checkout or prefix. Run "
      "tools/setup.sh, or give your own data with --config.",
      relative.string());
}

/// Returns the default recipe, or no settings if the command line names another task, or a task and data, or
/// if model.init brings another task, or another model to train on the user's data.
config::Settings default_settings(const config::Settings& given, const config::Settings& inherited) {
  config::Settings recipe = config::parse_ini(default_recipe(), "the default recipe");
  const config::Setting* task = last_setting(given, "task");
  const bool own_data = last_setting(given, "data.train") != nullptr;
  for (const config::Setting& setting : inherited) {
    const config::Setting* own = last_setting(recipe, setting.key);
    if (own != nullptr && own->value != setting.value && (own_data || setting.key == "task")) return {};
  }
  if (task != nullptr && (own_data || lower_case(task->value) != last_setting(recipe, "task")->value)) {
    return {};
  }
  const auto is_data = [](const config::Setting& setting) {
    return setting.key == "data.train" || setting.key == "data.valid";
  };
  if (own_data) std::erase_if(recipe, is_data);
  for (config::Setting& setting : recipe) {
    if (is_data(setting)) setting.value = find_default_data(setting.value);
  }
  return recipe;
}

/// All runs of a sweep are given the same run.dir, so each uses the subfolder that DTRAIN_RUN_MEMBER names.
fs::path own_folder(const fs::path& dir) {
  const char* member = std::getenv("DTRAIN_RUN_MEMBER");
  return member == nullptr || dir.empty() ? dir : dir / member;
}

/// Returns the value of the last setting of a key that holds a path.
fs::path last_path(const config::Settings& settings, const std::string& key) {
  fs::path path;
  config::Keys keys;
  keys.add(key, path, "");
  if (const config::Setting* setting = last_setting(settings, key)) keys.apply({*setting});
  return path;
}

/// The folder of the run: run.dir, or else the one that a job script suggests in DTRAIN_RUN_DIR.
fs::path folder_of(const fs::path& dir) {
  const char* job_folder = std::getenv("DTRAIN_RUN_DIR");
  return own_folder(dir.empty() && job_folder != nullptr ? job_folder : dir);
}

config::Settings settings_of_checkpoint(const fs::path& file) {
  return settings_in_checkpoint(checkpoint::read_header(file).config, file);
}

/// The config of the run in a folder: its config.ini, or else the one in its newest checkpoint that opens.
config::Settings saved_settings(const RunFolder& folder) {
  if (fs::exists(folder.config_path()) && fs::file_size(folder.config_path()) > 0) {
    return read_config_file(folder.config_path());
  }
  config::Settings settings;
  std::exception_ptr failure;
  for (const fs::path& file : folder.checkpoints().candidates()) {
    failure = catch_exception([&] { settings = settings_of_checkpoint(file); });
    if (!failure) break;
  }
  if (failure) std::rethrow_exception(failure);
  return settings;
}

/// A run's config.ini names the folder that the run had. If that has moved, a new run would begin there.
void check_run_has_not_moved(const fs::path& file, const config::Settings& settings) {
  const fs::path dir = last_path(settings, "run.dir");
  const RunFolder own(fs::absolute(file).parent_path());
  std::error_code error;
  if (dir.empty() || !fs::equivalent(file, own.config_path(), error) || !own.holds_run() ||
      RunFolder(dir).holds_run()) {
    return;
  }
  throw InputError(
      "{} belongs to a run that has moved from {}. To resume it, give --run.dir {}; to repeat it, give a new "
      "run.dir.",
      file.string(), dir.string(), shell_quote(own.config_path().parent_path().string()));
}

/// Only rank 0 needs to see weights that bring no settings. If they do bring some, the configs will differ.
config::Settings settings_of_weights(const fs::path& init) {
  std::error_code error;
  if (mpi::LaunchEnvironment::of_this_process().task() != 0 && !fs::exists(init, error)) return {};
  return WeightSource::describe(init).settings;
}

/// The settings that a request is made of, apart from the command line's.
struct Layers {
  config::Settings base;
  /// What model.init contributes, which replaces the base's defaults.
  config::Settings inherited;
  /// The names of fields that model.init contributes only if the data has such fields.
  config::Settings offered_fields;
  /// The settings that came from a run, and not from the user.
  config::Settings recorded;
  bool is_default_recipe = false;
};

/// `file` has the settings of --config, if that was given.
Layers find_layers(const std::optional<config::Settings>& file, const config::Settings& flags) {
  const config::Settings named = file.value_or(config::Settings()) + flags;
  const fs::path dir = folder_of(last_path(named, "run.dir"));
  const RunFolder folder(dir);
  const bool has_run = !dir.empty() && folder.holds_run();
  const bool has_begun = has_run && !folder.checkpoints().is_empty();
  config::Settings saved;
  // With --config, a broken config.ini must not stand in the way: the launch writes that file anew.
  const std::exception_ptr unreadable =
      catch_exception([&] { saved = has_run ? saved_settings(folder) : saved; });
  if (unreadable && !file) std::rethrow_exception(unreadable);

  if (const fs::path from = last_path(named, "run.from"); !from.empty()) {
    config::Settings old = has_begun ? saved : settings_of_checkpoint(checkpoint_to_go_on_from(from));
    std::erase_if(old, [](const config::Setting& setting) { return setting.key == "run.dir"; });
    return {.base = old + file.value_or(config::Settings()), .recorded = old};
  }
  if (has_run && !file) {
    // Another task is refused later, for that reason, and not because of what data.normalize came to.
    if (config::last_value(saved + flags, "task") != config::last_value(saved, "task")) {
      std::erase_if(saved, [](const config::Setting& setting) { return setting.key == "data.normalize"; });
    }
    return {.base = saved, .recorded = saved};
  }

  config::Settings inherited;
  // Plug-ins come first, since they add to the tasks and the models that may be inherited.
  use_plugins(named);
  if (const fs::path init = last_path(named, "model.init"); !init.empty()) {
    // A run that has begun keeps what it took over, even if the file of model.init is gone.
    const config::Settings source = has_begun ? saved : settings_of_weights(init);
    use_plugins(source);
    inherited = inherited_settings(source, named);
  }
  const config::Settings offered_fields = has_begun ? config::Settings() : extract_field_names(inherited);
  const config::Settings base = file ? *file : default_settings(flags, inherited);
  return {.base = base,
          .inherited = inherited,
          .offered_fields = offered_fields,
          .recorded = saved + inherited,
          .is_default_recipe = !file && !base.empty()};
}

}  // namespace

void check_reference_unit(const Config& base, const Config& config) {
  if (!base.scale.reference_batch || base.batch.budget() == 0) return;
  if (base.batch.unit() == config.batch.unit()) return;
  throw InputError(
      "the batch is now in {0}s, but the recipe's scale.reference_batch is {1}. Give --scale.reference_batch "
      "too: the global batch, in {0}s, at which optim.lr was tuned.",
      config.batch.unit(), pluralize(*base.scale.reference_batch, base.batch.unit()));
}

void check_limit_unit(const Config& base, const Config& config) {
  const int64_t limit = base.scale.max_batch.value_or(schedule::ScaleConfig::kNoLimit);
  if (limit == schedule::ScaleConfig::kNoLimit || base.batch.budget() == 0) return;
  if (base.batch.unit() == config.batch.unit()) return;
  throw InputError(
      "the batch is now in {0}s, but the recipe's scale.max_batch is {1}. Give --scale.max_batch too, in "
      "{0}s.",
      config.batch.unit(), pluralize(limit, base.batch.unit()));
}

void refuse_unusable_keys(Config config, const config::Settings& recorded) {
  Config defaults;
  const config::Keys keys = config.keys();
  const config::Keys default_keys = defaults.keys();
  for (const auto& [name, reason] : config.configured_task().unusable_keys()) {
    const std::string value = keys.value_of(name);
    if (value == default_keys.value_of(name) || value == config::last_value(recorded, name)) continue;
    // Every config.ini of release 0.1.0 has these values, which were its defaults.
    if ((name == "decode.max_extra" && value == "10") || (name == "valid.bleu_tokens" && value == "13a")) {
      continue;
    }
    throw InputError("{} {}. Leave it out.", name, reason);
  }
}

config::Keys Request::keys() {
  config::Keys keys = config.keys("dtrain --help-keys");
  keys.add("config", config_file,
           "an INI file of config keys; by default, the one saved in run.dir, or the default recipe");
  keys.add("nodes", nodes, "", "the nodes that you expect; a launch on any other number is refused")
      .at_least(1);
  keys.add_switch("accept-changes", accept_changes,
                  "resume even though keys that affect the result have changed");
  return keys;
}

Request read_request(std::span<const std::string> arguments) {
  Request request;
  Config& config = request.config;
  config::Keys keys = request.keys();
  const config::CommandLine line = config::parse_command_line(arguments, keys);
  if (!line.operands.empty()) {
    throw InputError(
        "{} belongs to no flag. Write --config FILE for a recipe, and --section.key VALUE for a key.{}",
        excerpt(line.operands.front()), io::quoting_hint(line.operands));
  }
  use_plugins(line.settings);
  request.flags = line.settings;
  std::optional<config::Settings> file;
  if (const config::Setting* setting = last_setting(line.settings, "config")) {
    keys.apply({*setting});
    file = read_config_file(request.config_file);
    if (last_setting(line.settings, "run.dir") == nullptr) {
      check_run_has_not_moved(request.config_file, *file);
    }
  }
  const Layers layers = find_layers(file, line.settings);

  use_plugins(layers.base);
  // Declare the keys again, since plug-ins may have added tasks and models to the choices.
  keys = request.keys();
  apply_explaining_plugins(config.keys(), layers.base);
  const Config before = config;
  keys.apply(line.settings);
  apply_explaining_plugins(config.keys(), layers.inherited);
  if (last_setting(line.settings, "scale.reference_batch") == nullptr) check_reference_unit(before, config);
  if (last_setting(line.settings, "scale.max_batch") == nullptr) check_limit_unit(before, config);
  config.resolve();
  refuse_unusable_keys(config, layers.recorded);
  config.run.dir = folder_of(config.run.dir);
  request.offered_fields = layers.offered_fields;
  request.name = layers.is_default_recipe ? "g2p" : config.task;
  if (file) request.name = request.config_file.stem();
  return request;
}

void split_training_set(Request& request, const mpi::Group& group) {
  std::vector<fs::path>& datasets = request.config.data.train;
  const std::string text = config::values::write(datasets);
  if (!group.first_rank_where(text.find(',') != std::string::npos)) return;
  datasets = split_dataset_list(text, group);
}

void inherit_field_names(Request& request, const mpi::Group& group) {
  if (!group.first_rank_where(!request.offered_fields.empty())) return;
  Config& config = request.config;
  const Json present =
      mpi::read_on_root(group, [&] { return Json(fields_of_dataset(config.data.train.at(0))); });
  group.run_on_all([&] {
    config.keys().apply(
        naming_only(present.get<std::vector<std::string>>(), std::exchange(request.offered_fields, {})));
    config.resolve();
  });
}

}  // namespace dtrain::run
