#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

namespace dtrain {

/// Long work calls this now and then, to show that it is not stuck.
using Pulse = std::function<void()>;

/// A thread that calls `tick` at once, and again after as many seconds as that returns.
class Ticker {
 public:
  explicit Ticker(std::function<double()> tick);

  /// Cuts the present pause short.
  void wake();

 private:
  std::mutex mutex_;
  std::condition_variable_any changed_;
  bool woken_ = false;
  std::jthread thread_;
};

}  // namespace dtrain
