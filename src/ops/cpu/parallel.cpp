#include "parallel.hpp"

#include <ATen/Parallel.h>

#include <algorithm>
#include <atomic>

namespace dtrain::ops::cpu {

int64_t threads_for(int64_t operations) {
  constexpr int64_t kOperationsPerThread = 1 << 17;
  if (at::in_parallel_region()) return 1;
  return std::clamp<int64_t>(operations / kOperationsPerThread, 1, at::get_num_threads());
}

void in_parallel(int64_t count, int64_t parts, const std::function<void(Range, int64_t)>& work) {
  parts = std::min(parts, count);
  if (parts == 1) return work({.begin = 0, .end = count}, 0);
  at::parallel_for(0, parts, 1, [&](int64_t first, int64_t end) {
    for (int64_t part = first; part < end; ++part) work(split_range(count, part, parts), part);
  });
}

void for_each_task(int64_t count, int64_t threads, const std::function<void(int64_t, int64_t)>& work) {
  std::atomic<int64_t> next = 0;
  in_parallel(count, threads, [&](Range, int64_t thread) {
    for (int64_t task = next++; task < count; task = next++) work(task, thread);
  });
}

}  // namespace dtrain::ops::cpu
