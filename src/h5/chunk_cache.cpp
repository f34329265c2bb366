#include "chunk_cache.hpp"

namespace dtrain::h5 {

std::shared_ptr<const ChunkCache::Bytes> ChunkCache::get(int64_t number,
                                                         const std::function<Bytes()>& decompress) {
  const std::shared_ptr<Slot> slot = slot_for(number);
  const std::scoped_lock lock(slot->mutex);
  if (slot->bytes.empty()) slot->bytes = decompress();
  return {slot, &slot->bytes};
}

std::shared_ptr<ChunkCache::Slot> ChunkCache::slot_for(int64_t number) {
  const std::scoped_lock lock(mutex_);
  if (const auto found = by_number_.find(number); found != by_number_.end()) {
    newest_first_.splice(newest_first_.begin(), newest_first_, found->second);
    return newest_first_.front();
  }
  auto slot = std::make_shared<Slot>();
  slot->number = number;
  newest_first_.push_front(slot);
  by_number_[number] = newest_first_.begin();
  if (newest_first_.size() > capacity_) {
    by_number_.erase(newest_first_.back()->number);
    newest_first_.pop_back();
  }
  return slot;
}

}  // namespace dtrain::h5
