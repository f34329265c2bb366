#pragma once

#include <gtest/gtest.h>

#include "dtrain/comm/communicator.hpp"

namespace dtrain {

/// What the contract tests run on: two or more ranks, on the device that the command line names.
struct Rig {
  const mpi::Group& group;
  device::Device device;
  /// All tests share one communicator, since NCCL takes seconds to start.
  comm::Communicator& communicator;
};

Rig& rig();

/// While set, an operation that makes the host wait for the device throws. Each back end has its own.
void forbid_host_waits(bool forbidden);

/// The fixture of tests that are skipped on a CPU, where the host cannot run ahead of the device.
class OnAGpu : public testing::Test {
 protected:
  void SetUp() override {
    if (!rig().device.is_gpu()) GTEST_SKIP() << "it needs a device";
  }
  void TearDown() override { forbid_host_waits(false); }
};

}  // namespace dtrain
