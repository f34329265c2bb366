#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string_view>

/// The test device's CUDA graphs. A capture records each kernel with its arguments and addresses, and a
/// replay runs them again. As on a GPU, a capture leaves memory unchanged: its writes are undone before other
/// work.
namespace dtrain::standin {

bool is_capturing();
/// Throws if this thread is capturing.
void forbid_in_capture(std::string_view what);

/// A kernel calls these three in turn. During a capture they record it, and `work` must own no device memory.
void begin_kernel(std::string_view name);
void use_memory(std::span<std::byte> bytes, bool writes);
void record_work(std::function<void()> work);

/// Records where the host last uploaded a single float, which is how the learning rate reaches the device.
void record_lr_address(float* place);

/// During a capture, returns a free block of the graph pool that is large enough. Otherwise returns null.
std::byte* reuse_pool_block(size_t bytes);
/// During a capture, makes a newly allocated block part of the graph pool.
void adopt_pool_block(std::span<std::byte> block);
/// Returns a freed block to its graph pool. The result is false if the block belongs to no pool.
bool return_pool_block(std::byte* block);

}  // namespace dtrain::standin
