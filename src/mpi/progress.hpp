#pragma once

#include <functional>

namespace dtrain::mpi {

/// While a ProgressHook exists, every wait of a Group on the thread that made it calls its function. A ring
/// moves only when each rank passes data on, so a rank that waits elsewhere would otherwise block the rest.
/// A hook must be destroyed on the thread that made it.
class ProgressHook {
 public:
  /// `advance` must not wait. It returns whether it has work left.
  explicit ProgressHook(std::function<bool()> advance);
  ProgressHook(const ProgressHook&) = delete;
  ProgressHook& operator=(const ProgressHook&) = delete;
  ~ProgressHook();

  /// Calls each hook of this thread, and returns whether any has work left.
  static bool run_all();

 private:
  std::function<bool()> advance_;
  ProgressHook* older_;
};

}  // namespace dtrain::mpi
