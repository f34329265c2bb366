#pragma once

#include "dtrain/config/keys.hpp"

namespace dtrain {

/// Loads the libraries that the key `plugin` names in `settings`. Only the first call that names any has an
/// effect, so the command line's plug-ins replace a saved config's. Call it before `Config::keys`, since
/// plug-ins add tasks and models to the choices.
void use_plugins(const Settings& settings);

}  // namespace dtrain
