#include "dtrain/run/config/plugins.hpp"

#include <dlfcn.h>

#include <set>

#include "dtrain/config/settings.hpp"
#include "dtrain/core/error.hpp"
#include "dtrain/io/shared_library.hpp"
#include "dtrain/run/run_folder.hpp"

namespace dtrain::run {
namespace {

template <class Function>
Function* function_in(void* library, const char* name, const fs::path& path) {
  void* found = dlsym(library, name);
  if (found == nullptr) {
    throw InputError(
        "plugin: {} has no DTRAIN_PLUGIN in it. A library of TorchScript operators goes in model.ops.",
        path.string());
  }
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-reinterpret-cast): there is no other way from dlsym.
  return reinterpret_cast<Function*>(found);
}

/// A setting that stands where a left-out `plugin` stood, and holds the paths that it named.
constexpr std::string_view kWithheldPlugin = "plugin that is not loaded";

bool names_libraries(const config::Setting& setting) {
  return setting.key == "plugin" || setting.key == "model.ops";
}

config::Settings without_libraries(config::Settings settings) {
  for (config::Setting& setting : settings) {
    if (setting.key == "plugin" && !setting.value.empty()) setting.key = kWithheldPlugin;
  }
  std::erase_if(settings, names_libraries);
  return settings;
}

}  // namespace

void use_plugins(const config::Settings& settings) {
  // The set is static because a loaded library stays in the process.
  static std::set<void*> loaded;
  const config::Setting* setting = config::last_setting(settings, "plugin");
  if (setting == nullptr || !loaded.empty()) return;
  std::vector<fs::path> paths;
  config::Keys keys;
  keys.add_list("plugin", paths, "");
  keys.apply({*setting});
  for (const fs::path& path : paths) {
    void* library = io::load_library(path, "plugin");
    const std::string_view built_for = function_in<const char*()>(library, "dtrain_plugin_interface", path)();
    if (built_for != DTRAIN_INTERFACE) {
      throw InputError("plugin: {} was built against {}, but this is {}. Build it again against this dtrain.",
                       path.string(), excerpt(built_for), excerpt(DTRAIN_INTERFACE));
    }
    if (loaded.insert(library).second) function_in<void()>(library, "dtrain_plugin_register", path)();
  }
}

config::Settings read_config_file(const fs::path& path) {
  config::Settings settings = config::read_ini(path);
  if (io::is_own_file(path)) return settings;
  std::error_code error;
  const fs::path real = fs::canonical(path, error);
  const RunFolder folder(real.parent_path());
  const bool is_a_runs =
      (real == folder.config_path() || real == folder.launched_path()) && folder.holds_run();
  // The folder that run.dir names may hold a link to a file elsewhere.
  const bool is_linked = path.filename() == "config.ini" && fs::is_symlink(path, error);
  return is_a_runs || is_linked ? without_libraries(settings) : settings;
}

config::Settings settings_in_checkpoint(const std::string& ini, const fs::path& checkpoint) {
  config::Settings settings =
      without_libraries(config::parse_ini(ini, checkpoint.string() + ", in its config"));
  const fs::path folder = fs::absolute(checkpoint).lexically_normal().parent_path();
  const RunFolder run(folder.parent_path());
  if (folder != run.checkpoints().folder() || !io::is_own_file(run.config_path())) return settings;
  // A config.ini that cannot be read names no library, and the checkpoint may need none.
  catch_exception([&] {
    std::ranges::copy_if(config::read_ini(run.config_path()), std::back_inserter(settings), names_libraries);
  });
  return settings;
}

void apply_explaining_plugins(const config::Keys& keys, const config::Settings& settings) {
  const std::string withheld = config::last_value(settings, kWithheldPlugin);
  for (const config::Setting& setting : settings) {
    try {
      if (setting.key != kWithheldPlugin) keys.apply({setting});
    } catch (const InputError& error) {
      if (withheld.empty()) throw;
      throw InputError(
          "{} That run had the plug-in {}, which dtrain loads only if you name it. If you trust it, give it "
          "in --plugin.",
          error.what(), excerpt(withheld));
    }
  }
}

}  // namespace dtrain::run
