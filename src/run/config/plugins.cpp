#include "dtrain/run/config/plugins.hpp"

#include <dlfcn.h>

#include <set>

#include "dtrain/config/settings.hpp"
#include "dtrain/core/error.hpp"
#include "dtrain/io/shared_library.hpp"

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

}  // namespace dtrain::run
