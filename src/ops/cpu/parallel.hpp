#pragma once

#include <cstdint>
#include <functional>

#include "dtrain/core/arithmetic.hpp"

namespace dtrain::ops::cpu {

/// Returns how many of this rank's compute threads are worth waking for this many arithmetic operations.
/// Within work that is already divided, the answer is 1.
int64_t threads_for(int64_t operations);

/// Splits `count` items into at most `parts` non-empty ranges, and runs `work` on each on ATen's threads.
void in_parallel(int64_t count, int64_t parts, const std::function<void(Range items, int64_t part)>& work);

/// Runs `work` on `count` tasks of unequal length. Each of `threads` threads takes the next when it is free.
void for_each_task(int64_t count, int64_t threads,
                   const std::function<void(int64_t task, int64_t thread)>& work);

}  // namespace dtrain::ops::cpu
