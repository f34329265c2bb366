#include "dtrain/run/config/request.hpp"

#include <cstdlib>

#include "dtrain/config/settings.hpp"
#include "dtrain/io/glob.hpp"
#include "dtrain/run/config/plugins.hpp"
#include "dtrain/run/run_folder.hpp"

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

/// Returns the default recipe, or no settings if the command line names another task, or a task and data.
config::Settings default_settings(const config::Settings& given) {
  config::Settings recipe = config::parse_ini(default_recipe(), "the default recipe");
  const config::Setting* task = last_setting(given, "task");
  const bool own_data = last_setting(given, "data.train") != nullptr;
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

}  // namespace

void check_reference_unit(const Config& base, const Config& config) {
  if (!base.scale.reference_batch || base.batch.budget() == 0) return;
  if (base.batch.unit() == config.batch.unit()) return;
  throw InputError(
      "the batch is now in {0}s, but the recipe's scale.reference_batch is {1}. Give --scale.reference_batch "
      "too: the global batch, in {0}s, at which optim.lr was tuned.",
      config.batch.unit(), pluralize(*base.scale.reference_batch, base.batch.unit()));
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
  // Apply --config and --run.dir first, because they choose the base config.
  for (const char* key : {"config", "run.dir"}) {
    if (const config::Setting* setting = last_setting(line.settings, key)) keys.apply({*setting});
  }
  config::Settings base;
  if (last_setting(line.settings, "config") != nullptr) {
    base = config::read_ini(request.config_file);
    request.name = request.config_file.stem();
  } else if (const RunFolder folder(own_folder(config.run.dir));
             !config.run.dir.empty() && folder.holds_run()) {
    base = config::read_ini(folder.config_path());
  } else {
    base = default_settings(line.settings);
    request.name = base.empty() ? lower_case(last_setting(line.settings, "task")->value) : "g2p";
  }
  use_plugins(base);
  config = {};
  // Declare the keys again, since plug-ins may have added tasks and models to the choices.
  keys = request.keys();
  config.keys().apply(base);
  const Config before = config;
  keys.apply(line.settings);
  if (last_setting(line.settings, "scale.reference_batch") == nullptr) check_reference_unit(before, config);
  config.resolve();
  // A job script suggests a folder in DTRAIN_RUN_DIR, which the user's own run.dir overrides.
  const char* job_folder = std::getenv("DTRAIN_RUN_DIR");
  if (config.run.dir.empty() && job_folder != nullptr) config.run.dir = job_folder;
  config.run.dir = own_folder(config.run.dir);
  return request;
}

}  // namespace dtrain::run
