#pragma once

#include "dtrain/device/device.hpp"
#include "dtrain/loader/loading_rate.hpp"
#include "dtrain/models/model.hpp"

namespace dtrain {

struct DoctorOptions {
  /// The versions of dtrain and its libraries in this process, which must be the same on all ranks.
  std::string versions;
  device::DeviceOptions device;
  /// The folder to check, in which doctor.json is written.
  fs::path folder;
  /// The dataset to read, if any, and its fields. With no fields listed, all are read.
  fs::path data;
  std::vector<std::string> fields;
  int64_t workers = 1;
  /// What the cores that a GPU needs for loading images are estimated from.
  LoadingTrial loading;
  ModelConfig model;
  bool as_json = false;
};

/// Checks the launch, the devices, the network, the data and the folder, and prints what it measures. Throws
/// SharedError with all the faults, if there are any. Collective.
void run_doctor(const DoctorOptions& options, World& world);

}  // namespace dtrain
