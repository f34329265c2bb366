#pragma once

#include "dtrain/mpi/world.hpp"

namespace dtrain::mpi {

/// The three ranks that run these tests together.
const World& test_world();

}  // namespace dtrain::mpi
