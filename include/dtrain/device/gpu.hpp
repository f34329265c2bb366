#pragma once

#include <cstdint>
#include <string>

/// The CUDA runtime, in a build that has it. The other build has no GPUs to find.
namespace dtrain::gpu {

struct Census {
  /// Whether this build can use GPUs at all.
  bool supported = false;
  int visible = 0;
  /// Why none is visible.
  std::string reason;
};

struct Identity {
  std::string name;
  /// The same for every process that has this GPU, under whatever index.
  int64_t id = 0;
};

Census census();
/// Makes a GPU this thread's current one.
Identity select(int index);
/// The versions of the CUDA runtime and cuDNN, or "".
std::string library_versions();

}  // namespace dtrain::gpu
