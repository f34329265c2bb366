#include <gtest/gtest.h>

#include "ranks.hpp"

const dtrain::mpi::World& dtrain::mpi::test_world() {
  static const World world;
  return world;
}

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  if (dtrain::mpi::test_world().all().size() == 3) return RUN_ALL_TESTS();
  std::fputs("Run these tests with mpirun -n 3.\n", stderr);
  return 2;
}
