#pragma once

#include "dtrain/report/run_log.hpp"

namespace dtrain::report {

/// The measurements that `dtrain doctor` saved.
struct DoctorResults {
  int64_t nodes = 1;
  int64_t ranks = 1;
  std::string device;
  /// The seconds that an all-reduce of one number takes, and the bytes of gradients all-reduced in a second.
  double latency = 0;
  double bandwidth = 0;
  /// How many times slower a rank computes while all ranks on its node are busy than while it runs alone.
  double crowding = 1;

  /// Throws InputError if the file was not written by `dtrain doctor`.
  static DoctorResults read(const fs::path& path);
};

/// The work of a planned run, whose time is to be estimated.
struct Workload {
  int64_t nodes = 1;
  int64_t ranks = 1;
  int64_t steps = 0;
  /// The mean number of tokens, frames or samples that a rank gets in a step, padding included.
  double padded_tokens = 0;
  /// The share of the ranks' compute time that is spent waiting for the rank with the most work.
  double waiting = 0;
  /// The value of run.threads, if the config sets it.
  std::optional<int64_t> threads;
  /// The bytes that each trained parameter's gradient takes in the all-reduce.
  double bytes_per_parameter = 4;
  /// Validations and saves each have a count at fixed steps, and a period in seconds if they go by wall time.
  int64_t validations = 0;
  std::optional<double> validation_period;
  int64_t saves = 0;
  std::optional<double> save_period;
};

struct Estimate {
  telemetry::PhaseSeconds seconds;
  /// Scaling efficiency: the time that one rank would need for the same work, divided by ranks × `seconds`.
  double efficiency = 1;
  double node_hours = 0;
  /// Sentences that tell the user what the estimate had to assume.
  std::vector<std::string> notes;
};

/// Estimates the time of `work` from a measured run. Throws InputError if that run has no timed steps.
Estimate estimate(const Workload& work, const RunLog& measured, const std::optional<DoctorResults>& doctor);

}  // namespace dtrain::report
