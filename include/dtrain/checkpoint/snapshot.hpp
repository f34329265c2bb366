#pragma once

#include <functional>
#include <future>

#include "dtrain/device/named_tensors.hpp"

namespace dtrain {

/// Copies tensors to the host and works on the copy in another thread, while the originals go on changing.
/// Its destructor waits for that work.
class Snapshot {
 public:
  /// The memory for the copy is taken and touched now. So a lack of it shows at the start, and no save
  /// waits for page faults.
  explicit Snapshot(NamedTensors live);

  /// Finishes the work before, takes a new copy, and starts `work` on it.
  void take(std::function<void(const NamedTensors&)> work);
  /// Waits for the work, and throws what it threw.
  void finish();
  /// The same if the work has ended; else nothing.
  void poll();
  [[nodiscard]] int64_t bytes() const;

 private:
  NamedTensors live_;
  NamedTensors copy_;
  std::future<void> work_;
};

}  // namespace dtrain
