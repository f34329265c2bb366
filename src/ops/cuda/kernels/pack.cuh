// A thread works on a pack: 8 adjacent values, moved 16 bytes at a time, or 1 if the width is no multiple of
// 8. Dtypes are chosen at run time, by branches that a whole grid takes alike, so few kernels are compiled.
#pragma once

#include "ops/cuda_kernels.hpp"

#define DTRAIN_DEVICE static __device__ __forceinline__

namespace dtrain::ops::cuda_kernels {

constexpr int kWarp = 32;
constexpr int kThreads = 256;
constexpr int kPack = 8;
/// This launch bound gives a thread up to 128 registers. Without one, ptxas may spill to fit more blocks.
constexpr int kLeastBlocks = 2;

static constexpr int64_t divide_up(int64_t size, int64_t part) { return (size + part - 1) / part; }
static constexpr int64_t at_most(int64_t value, int64_t most) { return value < most ? value : most; }

/// Returns the smallest power of two that is at least `size`, or `most` if that is smaller.
static constexpr int power_of_two(int64_t size, int most) {
  int power = 1;
  while (power < size && power < most) power *= 2;
  return power;
}

DTRAIN_DEVICE int thread_index() { return static_cast<int>(threadIdx.x); }
DTRAIN_DEVICE int block_threads() { return static_cast<int>(blockDim.x); }
DTRAIN_DEVICE int64_t block_index() { return blockIdx.x; }
DTRAIN_DEVICE int64_t grid_blocks() { return gridDim.x; }
DTRAIN_DEVICE int64_t index_in_grid() { return (block_index() * kThreads) + thread_index(); }

/// A std::array for device code, which cannot call the real one. Unrolled loops keep it in registers.
template <class T, int N>
struct Array {
  T elements[N];  // NOLINT(modernize-avoid-c-arrays)

  __device__ __forceinline__ T& operator[](int i) { return elements[i]; }
  __device__ __forceinline__ const T& operator[](int i) const { return elements[i]; }
};

template <int N>
using Pack = Array<float, N>;

/// A pack's bits as loaded. A kernel fetches all its packs before it unpacks any, so that the loads overlap.
template <int N>
using Raw = Array<uint32_t, N>;

DTRAIN_DEVICE Values floats(const float* data) { return {const_cast<float*>(data), Type::f32}; }

DTRAIN_DEVICE char* address(Values values, int64_t at) {
  return static_cast<char*>(values.data) + (at << (values.type == Type::f32 ? 2 : 1));
}

DTRAIN_DEVICE uint32_t to_bf16(float value) {
  const uint32_t bits = __float_as_uint(value);
  return (bits & 0x7fffffffU) > 0x7f800000U ? 0x7fffU : (bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16;
}

DTRAIN_DEVICE uint32_t to_bf16_pair(float low, float high) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
#else
  return to_bf16(low) | (to_bf16(high) << 16);
#endif
}

/// Loads the pack at index `at`. Returns zeros if the array is null or the pack is not `wanted`.
template <int N>
DTRAIN_DEVICE Raw<N> fetch(Values values, int64_t at, bool wanted = true) {
  const bool reads = wanted && values.data != nullptr;
  const bool wide = values.type == Type::f32;
  if constexpr (N == 1) {
    uint32_t word = 0;
    if (reads && wide) word = *reinterpret_cast<const uint32_t*>(address(values, at));
    if (reads && !wide) word = *reinterpret_cast<const uint16_t*>(address(values, at));
    return {{word}};
  } else {
    uint4 low{};
    uint4 high{};
    if (reads) low = reinterpret_cast<const uint4*>(address(values, at))[0];
    if (reads && wide) high = reinterpret_cast<const uint4*>(address(values, at))[1];
    return {{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}};
  }
}

template <int N>
DTRAIN_DEVICE Pack<N> unpack(const Raw<N>& raw, Type type) {
  Pack<N> pack;
  if (type == Type::f32) {
#pragma unroll
    for (int i = 0; i < N; ++i) pack[i] = __uint_as_float(raw[i]);
  } else if (type == Type::bf16) {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      pack[i] = __uint_as_float(i % 2 == 0 ? raw[i / 2] << 16 : raw[i / 2] & 0xffff0000U);
    }
  } else {
#pragma unroll
    for (int i = 0; i < N; ++i) pack[i] = from_f16(static_cast<uint16_t>(raw[i / 2] >> (i % 2 * 16)));
  }
  return pack;
}

template <int N>
DTRAIN_DEVICE Raw<N> repack(const Pack<N>& pack, Type type) {
  Raw<N> raw{};
  if (type == Type::f32) {
#pragma unroll
    for (int i = 0; i < N; ++i) raw[i] = __float_as_uint(pack[i]);
  } else if (type == Type::bf16) {
#pragma unroll
    for (int i = 0; i < N; i += 2) raw[i / 2] = to_bf16_pair(pack[i], pack[(i + 1) % N]);
  } else {
#pragma unroll
    for (int i = 0; i < N; i += 2) raw[i / 2] = to_f16_pair(pack[i], pack[(i + 1) % N]);
  }
  return raw;
}

template <int N>
DTRAIN_DEVICE Pack<N> load(Values values, int64_t at, bool wanted = true) {
  return unpack(fetch<N>(values, at, wanted), values.type);
}

/// Converts a pack to the array's dtype and stores it at index `at`. Does nothing if the array is null.
template <int N>
DTRAIN_DEVICE void store(Values values, int64_t at, const Pack<N>& pack) {
  if (values.data == nullptr) return;
  const Raw<N> raw = repack(pack, values.type);
  char* to = address(values, at);
  if constexpr (N == 1) {
    if (values.type == Type::f32) {
      *reinterpret_cast<uint32_t*>(to) = raw[0];
    } else {
      *reinterpret_cast<uint16_t*>(to) = static_cast<uint16_t>(raw[0]);
    }
  } else {
    reinterpret_cast<uint4*>(to)[0] = {raw[0], raw[1], raw[2], raw[3]};
    if (values.type == Type::f32) reinterpret_cast<uint4*>(to)[1] = {raw[4], raw[5], raw[6], raw[7]};
  }
}

DTRAIN_DEVICE float sigmoid(float x) { return __fdividef(1, 1 + __expf(-x)); }

/// Applies the activation to a pack. A NaN stays a NaN, so that a diverged step is detected.
template <int N>
DTRAIN_DEVICE Pack<N> activated(Activation activation, Pack<N> x) {
  if (activation == Activation::relu) {
#pragma unroll
    for (int i = 0; i < N; ++i) x[i] = x[i] < 0 ? 0 : x[i];
  } else if (activation == Activation::silu) {
#pragma unroll
    for (int i = 0; i < N; ++i) x[i] *= sigmoid(x[i]);
  }
  return x;
}

/// Returns the gradient of an activation's input `x`, given its output's. For ReLU, `x` may be the output.
template <int N>
DTRAIN_DEVICE Pack<N> activation_input_grad(Activation activation, const Pack<N>& x, Pack<N> grad) {
  if (activation == Activation::relu) {
#pragma unroll
    for (int i = 0; i < N; ++i) grad[i] = x[i] <= 0 ? 0 : grad[i];
  } else if (activation == Activation::silu) {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const float gate = sigmoid(x[i]);
      grad[i] *= gate * (1 + (x[i] * (1 - gate)));
    }
  }
  return grad;
}

}  // namespace dtrain::ops::cuda_kernels
