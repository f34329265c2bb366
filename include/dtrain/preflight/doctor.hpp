#pragma once

#include "dtrain/device/device.hpp"
#include "dtrain/loader/loading_rate.hpp"
#include "dtrain/tasks/configured_task.hpp"

namespace dtrain::preflight {

struct DoctorOptions {
  /// The versions of dtrain and its libraries in this process, which must be the same on all ranks.
  std::string versions;
  device::DeviceOptions device;
  /// The folder to check, in which doctor.json is written.
  fs::path folder;
  /// The datasets to read, and the task that chooses their fields. With no task, all fields are read.
  std::vector<fs::path> data;
  std::optional<tasks::ConfiguredTask> task;
  int64_t workers = 1;
  /// The image settings and the model, from which doctor estimates the loader cores that a GPU needs.
  loader::LoadingBenchmark loading;
  ModelConfig model;
  bool as_json = false;
};

/// Checks the launch, the devices, the network, the data and the folder, and prints what it measures. Throws
/// SharedError with all the faults, if there are any. Collective: all ranks must call it.
void run_doctor(const DoctorOptions& options, mpi::World& world);

}  // namespace dtrain::preflight
