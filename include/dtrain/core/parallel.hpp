#pragma once

#include <cstdint>
#include <functional>

namespace dtrain {

/// The number of cores in this process's affinity mask, which under Slurm is its allocation.
int64_t usable_cores();

/// Calls `work(i)` for each i in [0, count), on up to `threads` threads. After a call throws, no new call
/// starts, and the exception of the lowest i is rethrown, so the error does not depend on thread timing.
void for_each_in_parallel(int64_t count, int64_t threads, const std::function<void(int64_t)>& work);

}  // namespace dtrain
