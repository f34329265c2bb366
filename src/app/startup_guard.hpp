#pragma once

#include <atomic>

#include "dtrain/core/background.hpp"
#include "dtrain/core/units.hpp"
#include "dtrain/mpi/group.hpp"

namespace dtrain::app {

/// Lets a stop signal end a launch that is still starting, where there is nothing to save. If the ranks do
/// not get to `may_begin` within a few seconds, a thread ends the job, whatever the main thread is stuck in.
class StartupGuard {
 public:
  StartupGuard();

  /// Ends start-up. Returns false, and says so, if any rank has had a stop signal. Collective: all ranks must
  /// call it.
  bool may_begin(const mpi::Group& group);

  [[nodiscard]] bool is_starting() const { return is_starting_; }

 private:
  double tick();

  std::atomic<bool> is_starting_ = true;
  /// The seconds from a signal until the thread ends the job.
  double patience_;
  Stopwatch since_signal_;
  PeriodicThread thread_;
};

}  // namespace dtrain::app
