#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <optional>

#include "dtrain/core/error.hpp"
#include "dtrain/core/units.hpp"
#include "dtrain/mpi/failure_detector.hpp"

namespace dtrain {

/// The thread that aborts the job when it hangs. It calls neither MPI nor the file system, so whatever blocks
/// the other threads cannot block it.
class Watchdog {
 public:
  using Alarm = std::function<void(const ClusterError&)>;

  /// `on_abort` is called on the watchdog's thread when the job has hung, and must not return.
  Watchdog(const Activity& status, double timeout, Alarm on_abort);

  /// Starts detecting hangs from heartbeats. Until then, the watchdog only times MPI's start-up.
  void begin_heartbeats(int rank, int size);
  void end_heartbeats();
  void hear(int rank, const Beat& beat);
  void set_timeout(double seconds);
  /// The seconds between two heartbeats.
  [[nodiscard]] double interval() const;

 private:
  double tick();
  std::optional<std::string> check(double seconds);

  const Activity& status_;
  Alarm on_abort_;
  std::atomic<double> timeout_;
  std::mutex mutex_;
  std::optional<FailureDetector> detector_;
  int rank_ = 0;
  /// The time spent so far in initialising or finalising MPI, during which there are no heartbeats.
  double seconds_without_heartbeats_ = 0;
  Stopwatch since_tick_;
  Ticker thread_;
};

}  // namespace dtrain
