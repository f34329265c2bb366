#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/alloc_cpu.h>
#include <sys/resource.h>
#include <unistd.h>

#include "device/heap.hpp"

namespace dtrain::device {
namespace {

/// The heap and its allocator are never destroyed, because tensors may still be freed as the process exits.
Heap& tensor_heap() {
  static auto* const heap = new Heap(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  return *heap;
}

class HeapAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    constexpr size_t kSmallestBlock = 16 << 10;
    void* block = bytes < kSmallestBlock ? nullptr : tensor_heap().allocate(bytes);
    if (block == nullptr) block = c10::alloc_cpu(bytes);
    return {block, block, release, c10::kCPU};
  }

  [[nodiscard]] c10::DeleterFnPtr raw_deleter() const override { return release; }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

 private:
  static void release(void* block) {
    if (!tensor_heap().deallocate(block)) c10::free_cpu(block);
  }
};

}  // namespace

void release_heap_gaps() { tensor_heap().release_gaps(); }

void install_heap_allocator() {
  // Under `ulimit -v`, the heap's reserved addresses would use up the limit that other allocations need.
  if (rlimit limit{}; getrlimit(RLIMIT_AS, &limit) != 0 || limit.rlim_cur != RLIM_INFINITY) return;
  static auto* const allocator = new HeapAllocator;
  c10::SetCPUAllocator(allocator, /*priority=*/1);
}

}  // namespace dtrain::device
