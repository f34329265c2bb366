#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <optional>

#include "dtrain/core/error.hpp"
#include "dtrain/core/units.hpp"
#include "mpi/failure_detector.hpp"

namespace dtrain::mpi {

/// The thread that aborts the job when it hangs. It calls neither MPI nor the file system, so whatever blocks
/// the other threads cannot block it.
class Watchdog {
 public:
  using AbortHandler = std::function<void(const ClusterError&)>;

  /// `on_abort` is called on the watchdog's thread when the job has hung, and must not return.
  Watchdog(const RankStatus& status, double timeout, AbortHandler on_abort);

  /// Starts detecting hangs from heartbeats. Until then, the watchdog only times MPI's start-up.
  void begin_heartbeats(int rank, int size);
  void end_heartbeats();
  void receive(int rank, const HeartbeatMessage& beat);
  void set_timeout(double seconds);
  /// The seconds between two heartbeats.
  [[nodiscard]] double interval() const;

 private:
  double tick();
  std::optional<std::string> check(double seconds);

  const RankStatus& status_;
  AbortHandler on_abort_;
  std::atomic<double> timeout_;
  std::mutex mutex_;
  std::optional<FailureDetector> detector_;
  int rank_ = 0;
  /// The time spent so far in initialising or finalising MPI, during which there are no heartbeats.
  double seconds_without_heartbeats_ = 0;
  Stopwatch since_tick_;
  PeriodicThread thread_;
};

}  // namespace dtrain::mpi
