// With run.reproducible, gradients are added as fixed-point integers, whose total is the same in any order.
#pragma once

#include "reduce.cuh"

namespace dtrain::ops::cuda_kernels {

/// The maximum of two magnitudes, by their bits. A NaN's bits are the largest, so a NaN is kept.
struct LargestBits {
  DTRAIN_DEVICE float of(float a, float b) { return __float_as_uint(a) > __float_as_uint(b) ? a : b; }
};

/// How many values a thread loads at once. They lie a block's width apart, so they need no alignment.
constexpr int kFixedPointValues = 8;

static __global__ void __launch_bounds__(kThreads) fixed_point_kernel(const FixedPoint a) {
  constexpr int64_t kBlockValues = int64_t{kThreads} * kFixedPointValues;
  // A value that is too large makes the unsigned total wrap around. The caller detects that from the peak.
  auto* totals = reinterpret_cast<uint64_t*>(a.totals);
  Pack<1> peak{};
  for (int64_t first = (block_index() * kBlockValues) + thread_index(); first < a.size;
       first += grid_blocks() * kBlockValues) {
    Pack<kFixedPointValues> values;
    Array<uint64_t, kFixedPointValues> before;
#pragma unroll
    for (int i = 0; i < kFixedPointValues; ++i) {
      const int64_t at = first + (int64_t{i} * kThreads);
      values[i] = at < a.size ? a.values[at] : 0;
      before[i] = at < a.size ? totals[at] : 0;
    }
#pragma unroll
    for (int i = 0; i < kFixedPointValues; ++i) {
      const int64_t at = first + (int64_t{i} * kThreads);
      if (at >= a.size) continue;
      peak[0] = LargestBits::of(peak[0], __uint_as_float(__float_as_uint(values[i]) & 0x7fffffffU));
      totals[at] = before[i] + static_cast<uint64_t>(__float2ll_rn(values[i] * a.scale));
      a.values[at] = 0;
    }
  }
  peak = across_lanes<LargestBits>(peak, kThreads, shared_floats());
  if (thread_index() == 0) atomicMax(reinterpret_cast<unsigned*>(a.peak), __float_as_uint(peak[0]));
}

static void add_fixed_point(const FixedPoint& a, Stream stream) {
  launch(fixed_point_kernel, at_most(divide_up(a.size, int64_t{kThreads} * kFixedPointValues * 2), 2048),
         kThreads, kSharedPerValue, stream, a);
}

}  // namespace dtrain::ops::cuda_kernels
