// Host versions of the CUDA built-ins, and of the parts of src/ops/cuda/kernels/compiled.cu, that kernels
// use.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdlib>
#include <stdexcept>
#include <string>
#include <tuple>
#include <utility>

#include "fibers.hpp"
#include "ops/cuda_kernels.hpp"

// NOLINTBEGIN(clang-diagnostic-reserved-*, readability-identifier-naming, modernize-avoid-c-arrays): CUDA's
// names.
#define __global__
#define __device__
#define __shared__
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(...)
#define __syncthreads() standin::wait_for_block(__FILE__, __LINE__)
// `__expf` is a macro because the C library already declares a function of that name.
#define __expf std::exp

namespace dtrain::ops::cuda_kernels {

/// CUDA's float4 or uint4. As on a GPU, a misaligned load or store ends the program.
template <class T>
struct alignas(16) Four {
  Four() = default;
  Four(T first, T second, T third, T fourth) : x(first), y(second), z(third), w(fourth) {}
  Four(const Four& other) : x(other.x), y(other.y), z(other.z), w(other.w) { other.check_alignment(); }
  Four& operator=(const Four& other) {  // NOLINT(bugprone-unhandled-self-assignment)
    check_alignment();
    other.check_alignment();
    std::tie(x, y, z, w) = std::tie(other.x, other.y, other.z, other.w);
    return *this;
  }

  void check_alignment() const {
    auto address = reinterpret_cast<uintptr_t>(this);
    // Hide the address from the compiler, which would otherwise assume that it is aligned.
    asm("" : "+r"(address));
    if (address % 16 != 0) std::abort();
  }

  T x, y, z, w;
};

using uint4 = Four<uint32_t>;
using float4 = Four<float>;

static const standin::Coordinate& threadIdx = standin::thread_place.thread;
static const standin::Coordinate& blockIdx = standin::thread_place.block;
static const standin::Coordinate& blockDim = standin::thread_place.block_size;
static const standin::Coordinate& gridDim = standin::thread_place.grid_size;

/// CUDA gives a block up to 48 KiB of shared memory by default.
inline float4 shared_memory[48 * 1024 / 16];

inline float __shfl_xor_sync(unsigned /*all_lanes*/, float value, int lane_mask) {
  return standin::exchange_in_warp(value, lane_mask);
}

inline uint32_t __float_as_uint(float value) { return std::bit_cast<uint32_t>(value); }
inline float __uint_as_float(uint32_t bits) { return std::bit_cast<float>(bits); }
inline int64_t __float2ll_rn(float value) { return std::llrint(value); }
inline float __fdividef(float a, float b) { return a / b; }
inline float rsqrtf(float value) { return 1 / std::sqrt(value); }
inline void atomicMax(unsigned* place, unsigned value) { *place = std::max(*place, value); }
// NOLINTEND(clang-diagnostic-reserved-*, readability-identifier-naming, modernize-avoid-c-arrays)

inline float from_f16(uint16_t bits) {
  const uint32_t size = (bits & 0x7fffU) << 13;
  const float value =
      size >= 0x0f800000U ? __uint_as_float(size | 0x7f800000U) : __uint_as_float(size) * 0x1p112F;
  return (bits & 0x8000U) != 0 ? -value : value;
}

inline uint32_t to_f16(float value) {
  const uint32_t sign = (__float_as_uint(value) >> 16) & 0x8000U;
  const float size = std::abs(value);
  if (std::isnan(value)) return 0x7fffU;
  if (size >= 65520.0F) return sign | 0x7c00U;
  // Adding 0.5 rounds to a subnormal fp16, because the last bit of such a float is worth 2^-24.
  if (size < 0x1p-14F) return sign | (__float_as_uint(size + 0.5F) - __float_as_uint(0.5F));
  const uint32_t bits = __float_as_uint(size) - (112U << 23);
  return sign | ((bits + 0xfffU + ((bits >> 13) & 1U)) >> 13);
}

inline uint32_t to_f16_pair(float low, float high) { return to_f16(low) | (to_f16(high) << 16); }

inline thread_local std::string first_error;

template <class Arguments>
void launch(void (*kernel)(Arguments), int64_t blocks, int threads, int shared_floats, Stream /*stream*/,
            Arguments arguments) {
  try {
    standin::run_grid({.blocks = blocks,
                       .threads = threads,
                       .shared_memory = std::as_writable_bytes(std::span(shared_memory)),
                       .shared_bytes = shared_floats * sizeof(float)},
                      [&] { kernel(arguments); });
  } catch (const std::runtime_error& error) {
    if (first_error.empty()) first_error = error.what();
  }
}

inline const char* take_error() {
  static thread_local std::string taken;
  taken = std::exchange(first_error, "");
  return taken.empty() ? nullptr : taken.c_str();
}

}  // namespace dtrain::ops::cuda_kernels
