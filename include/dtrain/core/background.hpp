#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

namespace dtrain {

/// Long-running work calls this regularly, to show the watchdog that it has not hung.
using ProgressCallback = std::function<void()>;

/// Runs `work` on a detached thread, and waits at most `limit` for it; the work is not cancelled. This is for
/// cleanup just before the process exits, where any step may hang on the resource that has failed.
void run_with_timeout(std::chrono::seconds limit, std::function<void()> work);

/// A thread that calls `tick` repeatedly, starting at once. `tick` returns the seconds to sleep afterwards.
class PeriodicThread {
 public:
  explicit PeriodicThread(std::function<double()> tick);

  /// Ends the current sleep early, so that `tick` is called again at once.
  void wake();

 private:
  std::mutex mutex_;
  std::condition_variable_any changed_;
  bool woken_ = false;
  std::jthread thread_;
};

}  // namespace dtrain
