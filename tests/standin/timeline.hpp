#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <span>
#include <string>

namespace dtrain::standin {

/// A race detector. The test device runs work at once, and this checks that an asynchronous GPU would agree.
/// Each stream has a vector clock. Two uses of a byte that no event orders are an error if either writes.
class Timeline {
 public:
  static constexpr int kStreams = 33;
  /// A vector clock: for each stream, how many of its launches are known to have happened before.
  using Clock = std::array<int64_t, kStreams>;

  static Timeline& get();

  void allocate(std::span<const std::byte> block, int stream);
  /// Frees a block. Its own stream may reuse it at once, so other streams' uses must be ordered or announced.
  void release(const std::byte* block);
  void announce_use(const std::byte* block, int stream);
  /// Returns the unique serial number of the allocation that holds a byte, or 0 if none does.
  int64_t serial_at(const std::byte* byte);
  [[nodiscard]] int64_t bytes_held() const { return held_; }

  /// Queues one launch on a stream. The calls of `use` that follow list the memory that it touches.
  void launch(int stream, std::string_view name);
  void use(int stream, std::span<const std::byte> bytes, bool writes);

  Clock record(int stream);
  void wait(int stream, const Clock& event);
  /// Whether the work before an event has ended. If so, whatever the host queues next is ordered after it.
  bool has_ended(const Clock& event);

  /// Marks a stream as in use by an NCCL call in progress, so that queueing anything else on it is an error.
  void reserve(int stream, bool reserved) { streams_.at(stream).reserved = reserved; }
  /// Makes the stream's last launch hang until some thread calls `free_streams`.
  void hang(int stream);
  void free_streams();

 private:
  struct Use {
    std::span<const std::byte> bytes;
    bool writes = false;
    int64_t tick = 0;
    std::string name;
  };

  struct Block {
    size_t size = 0;
    int home = 0;
    int64_t serial = 0;
    uint64_t announced = 0;
    /// For each stream, the last read and the last write of each range of bytes.
    std::map<int, std::map<std::tuple<const std::byte*, size_t, bool>, Use>> uses;
  };

  struct Stream {
    Clock clock{};
    std::string last_name;
    bool reserved = false;
    std::atomic<int64_t> hangs_at = INT64_MAX;
  };

  Clock& clock_to_queue_on(int stream);

  std::mutex mutex_;
  std::array<Stream, kStreams> streams_;
  Clock host_{};
  std::map<const std::byte*, Block> blocks_;
  int64_t held_ = 0;
  int64_t allocations_ = 0;
  /// An error that was found where nothing may throw. The next use of a stream throws it.
  std::string fault_;
};

}  // namespace dtrain::standin
