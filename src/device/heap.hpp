#pragma once

#include <cstddef>
#include <map>
#include <mutex>
#include <set>

namespace dtrain::device {

/// A best-fit allocator over one address range on huge pages. Freed memory is kept, because each training
/// step frees what the next will ask for. So a steady step costs no system call and no page fault.
class Heap {
 public:
  /// Reserves addresses for the heap, but no memory yet. If that fails, every allocation returns null.
  explicit Heap(size_t most_bytes);
  Heap(const Heap&) = delete;
  Heap& operator=(const Heap&) = delete;
  ~Heap();

  /// Returns a block that is aligned to a cache line, or null if the heap has no room.
  [[nodiscard]] void* allocate(size_t bytes);
  /// Frees a block. Returns false, and does nothing, if the block did not come from this heap.
  bool deallocate(void* block);
  /// Gives the pages of the free gaps back to the operating system. The gaps stay in the heap.
  void release_gaps();
  /// The bytes that the heap has obtained from the operating system.
  [[nodiscard]] size_t size() const;

 private:
  bool grow_for(size_t bytes);
  void add_gap(size_t offset, size_t bytes);
  void remove_gap(size_t offset);

  size_t capacity_;
  void* mapping_;
  std::byte* base_ = nullptr;
  mutable std::mutex mutex_;
  size_t size_ = 0;
  /// The sizes of the allocated blocks and of the free gaps, each keyed by its offset from `base_`.
  std::map<size_t, size_t> allocated_;
  std::map<size_t, size_t> gaps_;
  std::set<std::pair<size_t, size_t>> gaps_by_size_;
};

/// Makes LibTorch allocate large CPU tensors from a `Heap` that lasts as long as the process.
void install_heap_allocator();
void release_heap_gaps();

}  // namespace dtrain::device
