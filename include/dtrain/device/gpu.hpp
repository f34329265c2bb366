#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/Stream.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "dtrain/device/availability.hpp"

/// The few GPU calls that LibTorch's device-neutral API lacks. A program links one of three back ends for
/// them: CUDA, none (a CPU build), or the simulated device of the tests.
namespace dtrain::device::gpu {

struct Properties {
  c10::Device device{c10::kCPU};
  std::string name;
  /// Identifies the physical GPU: all processes that use it get this id, whatever its index is for them.
  int64_t id = 0;
  /// Whether the GPU multiplies matrices in bf16 and TF32, as Ampere and later GPUs do.
  bool supports_bf16 = false;
};

Availability availability();
/// Makes the GPU at `index` this thread's current device.
Properties select(int index);
/// Returns the `cudaStream_t` behind a LibTorch stream.
void* native_handle(c10::Stream stream);

/// The tensors that a kernel uses, for the tests' race detector. Undefined tensors are ignored.
struct KernelMemory {
  std::vector<at::Tensor> reads;
  std::vector<at::Tensor> writes;
};

/// Calls `kernel` with the current `cudaStream_t`, and throws if the launch fails. A CUDA graph may replay
/// the launch later, so `kernel` must capture only addresses and numbers, by value.
void launch(std::string_view name, const KernelMemory& memory,
            const std::function<void(void* stream)>& kernel);

/// One CUDA graph. Until `end`, it records what this thread queues on the current stream, and runs nothing.
class Capture {
 public:
  /// Destroying a capture before `end` abandons it, and leaves the GPU usable.
  virtual ~Capture() = default;
  virtual void end() = 0;
  virtual void replay() = 0;
};

/// A memory pool that several CUDA graphs share. LibTorch may free a stream's cuBLAS workspace along with any
/// graph, so once one of a pool's graphs is destroyed, no other may be replayed.
class GraphPool {
 public:
  virtual ~GraphPool() = default;
  virtual std::unique_ptr<Capture> begin_capture() = 0;
};

std::unique_ptr<GraphPool> make_graph_pool();
/// Waits for the GPU, and returns cached memory to the driver, as torch.cuda.empty_cache does.
void empty_cache();

/// The most GPU memory that LibTorch's allocator has reserved so far.
int64_t peak_bytes(c10::Device device);
/// The versions of the CUDA runtime and cuDNN, or "" in a build without CUDA.
std::string library_versions();

}  // namespace dtrain::device::gpu
