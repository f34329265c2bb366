#pragma once

#include "dtrain/train/run.hpp"

namespace dtrain {

/// One launch of a prepared run: opens its folder, trains until the schedule ends or a stop comes, and
/// records how it ended. `launch` has run since the program began. Collective.
void train(Run& run, World& world, Stopwatch launch);

}  // namespace dtrain
