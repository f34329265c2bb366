#include "device/heap.hpp"

#include <sys/mman.h>

#include <cstdint>
#include <functional>

namespace dtrain::device {
namespace {

constexpr size_t kCacheLine = 64;
constexpr size_t kHugePage = size_t{2} << 20;

size_t rounded_up(size_t bytes, size_t grain) { return (bytes + grain - 1) / grain * grain; }

}  // namespace

Heap::Heap(size_t most_bytes)
    : capacity_(most_bytes / kHugePage * kHugePage),
      mapping_(mmap(nullptr, capacity_ + kHugePage, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) {
  if (mapping_ == MAP_FAILED) return;
  const auto address = reinterpret_cast<uintptr_t>(mapping_);
  base_ = static_cast<std::byte*>(mapping_) + (rounded_up(address, kHugePage) - address);
  madvise(base_, capacity_, MADV_HUGEPAGE);
}

Heap::~Heap() {
  if (base_ != nullptr) munmap(mapping_, capacity_ + kHugePage);
}

void* Heap::allocate(size_t bytes) {
  if (base_ == nullptr || bytes > capacity_) return nullptr;
  // An odd number of cache lines keeps adjacent blocks, which kernels read together, in different cache sets.
  bytes = rounded_up(bytes, kCacheLine) | kCacheLine;
  const std::scoped_lock lock(mutex_);
  if ((gaps_by_size_.empty() || gaps_by_size_.rbegin()->first < bytes) && !grow_for(bytes)) return nullptr;
  const auto [room, offset] = *gaps_by_size_.lower_bound({bytes, 0});
  remove_gap(offset);
  if (room > bytes) add_gap(offset + bytes, room - bytes);
  allocated_.emplace(offset, bytes);
  return base_ + offset;
}

bool Heap::deallocate(void* block) {
  const auto* const first = static_cast<std::byte*>(block);
  if (base_ == nullptr || std::less()(first, base_) || !std::less()(first, base_ + capacity_)) return false;
  const std::scoped_lock lock(mutex_);
  const auto entry = allocated_.extract(first - base_);
  add_gap(entry.key(), entry.mapped());
  return true;
}

void Heap::release_gaps() {
  const std::scoped_lock lock(mutex_);
  for (const auto& [offset, bytes] : gaps_) {
    const size_t begin = rounded_up(offset, kHugePage);
    const size_t end = (offset + bytes) / kHugePage * kHugePage;
    if (begin < end) madvise(base_ + begin, end - begin, MADV_DONTNEED);
  }
}

size_t Heap::size() const {
  const std::scoped_lock lock(mutex_);
  return size_;
}

bool Heap::grow_for(size_t bytes) {
  const bool ends_in_gap = !gaps_.empty() && gaps_.rbegin()->first + gaps_.rbegin()->second == size_;
  const size_t more = rounded_up(bytes - (ends_in_gap ? gaps_.rbegin()->second : 0), kHugePage);
  if (size_ + more > capacity_ || mprotect(base_ + size_, more, PROT_READ | PROT_WRITE) != 0) return false;
  add_gap(size_, more);
  size_ += more;
  return true;
}

/// Adds a free gap, and merges it with the gaps directly before and after it.
void Heap::add_gap(size_t offset, size_t bytes) {
  if (const auto after = gaps_.find(offset + bytes); after != gaps_.end()) {
    bytes += after->second;
    remove_gap(after->first);
  }
  if (const auto next = gaps_.lower_bound(offset); next != gaps_.begin()) {
    if (const auto [start, size] = *std::prev(next); start + size == offset) {
      remove_gap(start);
      offset = start;
      bytes += size;
    }
  }
  gaps_.emplace(offset, bytes);
  gaps_by_size_.emplace(bytes, offset);
}

void Heap::remove_gap(size_t offset) { gaps_by_size_.erase({gaps_.extract(offset).mapped(), offset}); }

}  // namespace dtrain::device
