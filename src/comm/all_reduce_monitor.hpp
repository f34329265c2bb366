#pragma once

#include <functional>
#include <optional>
#include <string>

#include "dtrain/mpi/rank_status.hpp"

namespace dtrain::comm {

/// Watches a GPU's all-reduces while the main thread is blocked inside CUDA, as it is in a CTC loss or any
/// read from the device. While the rank makes progress, the monitor calls neither CUDA nor NCCL. A probe may
/// block inside the driver, so `check` must not run on the watchdog's thread.
class AllReduceMonitor {
 public:
  /// The seconds between two calls of `check`.
  static constexpr double kInterval = 0.5;

  struct Probes {
    /// Returns the message of an asynchronous NCCL error that the main thread has not seen yet.
    std::function<std::optional<std::string>()> unseen_error;
    /// Returns whether the GPU is in the middle of an all-reduce.
    std::function<bool()> is_reducing;
  };

  AllReduceMonitor(mpi::RankStatus& status, int rank, Probes probes);
  AllReduceMonitor(const AllReduceMonitor&) = delete;
  AllReduceMonitor& operator=(const AllReduceMonitor&) = delete;
  ~AllReduceMonitor() { status_.set_in_all_reduce(false); }

  /// Records in the rank's heartbeat whether an all-reduce is holding it up. Returns the message of an NCCL
  /// error once the main thread has had its time to see it, and the caller must then end the job.
  std::optional<std::string> check();

 private:
  mpi::RankStatus& status_;
  Probes probes_;
  /// How long the main thread has to see an NCCL error itself, which ends the job more cleanly.
  double grace_seconds_;
  double error_seconds_ = 0;
  int64_t progress_count_ = -1;
};

}  // namespace dtrain::comm
