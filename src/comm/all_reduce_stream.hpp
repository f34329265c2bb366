#pragma once

#include <deque>
#include <mutex>

#include "dtrain/device/streams.hpp"

namespace dtrain::comm {

/// The CUDA stream that all-reduces run on. It keeps the events that order it with the compute stream, so
/// another thread can ask how far the GPU has come, and a training step needs no extra CUDA call for that.
class AllReduceStream {
 public:
  explicit AllReduceStream(c10::Device gpu) : side_(gpu) {}

  [[nodiscard]] c10::Stream stream() const { return side_.stream(); }
  /// Makes the next all-reduce wait for all that is queued on the compute stream so far.
  void wait_for_compute();
  /// Makes later work on the compute stream wait for the all-reduces so far. There must be at least one.
  void make_compute_wait();
  /// Marks the present end of this stream's work, by a small number that a later mark may take over.
  void mark(size_t number);
  /// Makes later work on the compute stream wait for the work before a mark.
  void make_compute_wait_for(size_t number);
  /// Whether the GPU has the inputs of an all-reduce ready, but has not finished it. One that is only queued
  /// behind slow compute does not count. Any thread whose current device is this GPU may call it.
  [[nodiscard]] bool is_reducing() const;

 private:
  /// The all-reduces between two calls of `make_compute_wait`.
  struct Round {
    explicit Round(c10::DeviceType type) : inputs_ready(type), ended(type) {}

    /// `inputs_ready` is recorded again before each all-reduce, so it marks the start of the round's last.
    c10::Event inputs_ready;
    c10::Event ended;
    bool awaited = false;
  };

  /// How many rounds to keep. The host runs up to two steps ahead, each with two rounds per SyncBatchNorm.
  static constexpr size_t kMostRounds = 1024;

  void begin_round();

  device::SideStream side_;
  mutable std::mutex mutex_;
  /// The recent rounds, newest first.
  std::deque<Round> rounds_;
  std::vector<c10::Event> marks_;
};

}  // namespace dtrain::comm
