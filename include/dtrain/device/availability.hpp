#pragma once

#include <string>

namespace dtrain::device::gpu {

/// The GPUs that a process sees.
struct Availability {
  /// Whether this build of dtrain can use GPUs at all.
  bool supported = false;
  int visible = 0;
  /// Why no GPU is visible, for messages. It has a meaning only if `visible` is 0.
  std::string reason;
};

}  // namespace dtrain::device::gpu
