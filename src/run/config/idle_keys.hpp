#pragma once

#include "dtrain/run/config/config.hpp"
#include "dtrain/run/warning.hpp"

namespace dtrain::run {

/// Warns of each key that differs from its default and from its value in `earlier`, but has no effect because
/// of another key.
std::vector<Warning> warn_of_idle_keys(Config config, Config earlier);

}  // namespace dtrain::run
