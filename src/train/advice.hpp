#pragma once

#include "dtrain/train/run.hpp"

namespace dtrain {

/// What is amiss with a launch, its data or its resumption, but does not stop it. Collective.
std::vector<Warning> advice_on(const Run& run, const World& world);

}  // namespace dtrain
