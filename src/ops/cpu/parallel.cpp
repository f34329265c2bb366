#include "parallel.hpp"

#include <ATen/Parallel.h>

#include <algorithm>

namespace dtrain::ops::cpu {

int64_t threads_for(int64_t operations) {
  constexpr int64_t kOperationsPerThread = 1 << 17;
  return std::clamp<int64_t>(operations / kOperationsPerThread, 1, at::get_num_threads());
}

void in_parallel(int64_t count, int64_t parts, const std::function<void(Range, int64_t)>& work) {
  parts = std::min(parts, count);
  if (parts == 1) return work({.begin = 0, .end = count}, 0);
  at::parallel_for(0, parts, 1, [&](int64_t first, int64_t end) {
    for (int64_t part = first; part < end; ++part) work(split_range(count, part, parts), part);
  });
}

}  // namespace dtrain::ops::cpu
