#pragma once

#include "dtrain/config/keys.hpp"

namespace dtrain {

/// Loads the libraries that the key `plugin` names in `settings`, unless an earlier call has loaded some: so
/// the command line's take the place of a saved config's. Make a config's keys after this.
void use_plugins(const Settings& settings);

}  // namespace dtrain
