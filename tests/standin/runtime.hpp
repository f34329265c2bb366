#pragma once

#include <c10/core/Allocator.h>

#include <string_view>

namespace dtrain::standin {

constexpr c10::DeviceType kDevice = c10::DeviceType::PrivateUse1;

/// Throws unless `device` is the GPU that this rank has selected.
void check_device(c10::Device device, std::string_view user);
int64_t selected_gpu_id();
/// Breaks the device. As with CUDA, every later call fails, even the freeing of pinned memory.
void break_device();
void check_not_broken();
int current_stream();
/// Whether a timed event has been recorded yet, which shows that the training loop has begun.
bool is_timing();
/// Returns the index of the stream for a handle from `gpu::native_handle`.
int stream_of(const void* handle);

c10::Allocator* device_memory();
void free_device_memory(std::byte* block);
bool is_pinned(const void* data);

/// Blocks the host until the stream's work has ended, as a GPU would. `kind` is "read" or "wait".
void stall(std::string_view kind, std::string_view what, int stream);

}  // namespace dtrain::standin
