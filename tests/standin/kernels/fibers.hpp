#pragma once

#include <cstdint>
#include <functional>
#include <set>
#include <span>
#include <string>

/// Runs a CUDA kernel's threads on the host, one at a time. A thread runs until it waits at a shuffle or a
/// barrier, and each warp runs as far ahead of the others as it can, which exposes a missing barrier.
namespace dtrain::standin {

struct Coordinate {
  unsigned x = 0;
};

/// CUDA's built-in variables, for the thread that is running.
struct ThreadPlace {
  Coordinate thread;
  Coordinate block;
  Coordinate block_size;
  Coordinate grid_size;
};

extern ThreadPlace thread_place;

struct Grid {
  int64_t blocks = 0;
  int threads = 0;
  /// All the shared memory that a block may have. The launch asks for `shared_bytes` of it.
  std::span<std::byte> shared_memory;
  size_t shared_bytes = 0;
};

/// Runs `kernel` once for each thread, with blocks, warps and lanes in random order. Each block's shared
/// memory starts as NaNs. Throws if the grid is invalid, or if only some threads reach a barrier or shuffle.
void run_grid(const Grid& grid, const std::function<void()>& kernel);

/// The host's versions of `__syncthreads` and `__shfl_xor_sync`.
void wait_for_block(const char* file, int line);
float exchange_in_warp(float value, int lane_mask);

/// Seeds the random order in which blocks, warps and lanes run.
void seed_thread_order(uint64_t seed);
/// The barriers that kernels have reached, as "file.cuh:line".
std::set<std::string> barriers_reached();
/// Injects a fault: threads pass a barrier ("file:line"), or all in a file, without waiting. "" undoes it.
void skip_barrier(const std::string& barrier);

}  // namespace dtrain::standin
