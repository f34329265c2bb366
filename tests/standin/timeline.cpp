#include "timeline.hpp"

#include <algorithm>
#include <utility>

#include "dtrain/core/error.hpp"

namespace dtrain::standin {
namespace {

void merge(Timeline::Clock& into, const Timeline::Clock& other) {
  std::ranges::transform(into, other, into.begin(), [](int64_t a, int64_t b) { return std::max(a, b); });
}

bool overlap(std::span<const std::byte> a, std::span<const std::byte> b) {
  return a.data() < b.data() + b.size() && b.data() < a.data() + a.size();
}

}  // namespace

Timeline& Timeline::get() {
  // The timeline is never destroyed, since LibTorch still frees tensors as the process exits.
  static auto* timeline = new Timeline;
  return *timeline;
}

void Timeline::allocate(std::span<const std::byte> block, int stream) {
  const std::scoped_lock lock(mutex_);
  blocks_[block.data()] = {.size = block.size(), .home = stream, .serial = ++allocations_};
  held_ += std::ssize(block);
}

void Timeline::release(const std::byte* block) {
  const std::scoped_lock lock(mutex_);
  const Block freed = std::move(blocks_.extract(block).mapped());
  held_ -= static_cast<int64_t>(freed.size);
  for (const auto& [stream, uses] : freed.uses) {
    if (((freed.announced >> stream) & 1) != 0) continue;
    for (const auto& [key, use] : uses) {
      if (use.tick <= std::max(streams_.at(freed.home).clock.at(stream), host_.at(stream))) continue;
      fault_ = fmt::format("memory of stream {} was freed while {} on stream {} may still use it", freed.home,
                           use.name, stream);
    }
  }
}

void Timeline::announce_use(const std::byte* block, int stream) {
  const std::scoped_lock lock(mutex_);
  blocks_.at(block).announced |= uint64_t{1} << stream;
}

int64_t Timeline::serial_at(const std::byte* byte) {
  const std::scoped_lock lock(mutex_);
  const auto after = blocks_.upper_bound(byte);
  if (after == blocks_.begin()) return 0;
  const auto& [start, block] = *std::prev(after);
  return byte < start + block.size ? block.serial : 0;
}

void Timeline::launch(int stream, std::string_view name) {
  const std::scoped_lock lock(mutex_);
  ++clock_to_queue_on(stream).at(stream);
  streams_.at(stream).last_name = name;
}

void Timeline::use(int stream, std::span<const std::byte> bytes, bool writes) {
  if (bytes.empty()) return;
  const std::scoped_lock lock(mutex_);
  const auto after = blocks_.upper_bound(bytes.data());
  if (after == blocks_.begin() || !overlap({std::prev(after)->first, std::prev(after)->second.size}, bytes)) {
    throw Error("test device: {} was given memory that is not the device's.", streams_.at(stream).last_name);
  }
  Block& block = std::prev(after)->second;
  const Stream& own = streams_.at(stream);
  for (const auto& [other, uses] : block.uses) {
    if (other == stream) continue;
    for (const auto& [key, use] : uses) {
      if (use.tick <= own.clock.at(other) || !(writes || use.writes) || !overlap(bytes, use.bytes)) continue;
      throw Error("test device: {} on stream {} races with {} on stream {}.", own.last_name, stream, use.name,
                  other);
    }
  }
  block.uses[stream][{bytes.data(), bytes.size(), writes}] = {
      .bytes = bytes, .writes = writes, .tick = own.clock.at(stream), .name = own.last_name};
}

Timeline::Clock Timeline::record(int stream) {
  const std::scoped_lock lock(mutex_);
  return clock_to_queue_on(stream);
}

void Timeline::wait(int stream, const Clock& event) {
  const std::scoped_lock lock(mutex_);
  merge(clock_to_queue_on(stream), event);
}

bool Timeline::has_ended(const Clock& event) {
  const std::scoped_lock lock(mutex_);
  for (int stream = 0; stream < kStreams; ++stream) {
    if (event.at(stream) >= streams_.at(stream).hangs_at) return false;
  }
  merge(host_, event);
  return true;
}

void Timeline::hang(int stream) { streams_.at(stream).hangs_at = streams_.at(stream).clock.at(stream); }

void Timeline::free_streams() {
  for (Stream& stream : streams_) stream.hangs_at = INT64_MAX;
}

Timeline::Clock& Timeline::clock_to_queue_on(int stream) {
  if (!fault_.empty()) throw Error("test device: {}.", std::exchange(fault_, ""));
  Stream& own = streams_.at(stream);
  if (own.reserved) {
    throw Error("test device: stream {} was used while a call to NCCL is in progress.", stream);
  }
  merge(own.clock, host_);
  return own.clock;
}

}  // namespace dtrain::standin
