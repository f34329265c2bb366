#pragma once

#include "dtrain/config/keys.hpp"

namespace dtrain::run {

/// Loads the libraries that the key `plugin` names, which add choices to `Config::keys`. Only the first call
/// that names any has an effect, so the command line's plug-ins replace a saved config's.
void use_plugins(const config::Settings& settings);

}  // namespace dtrain::run
