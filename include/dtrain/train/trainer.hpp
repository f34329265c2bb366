#pragma once

#include "dtrain/train/run.hpp"

namespace dtrain {

/// Trains until the schedule ends or run.stop_after is reached. `launch` has run since the program began.
/// Collective.
void train(Run& run, const World& world, Stopwatch launch);

}  // namespace dtrain
