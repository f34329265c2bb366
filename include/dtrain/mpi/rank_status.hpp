#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <ctime>
#include <string>

#include "dtrain/core/background.hpp"

namespace dtrain::mpi {

/// The status that a rank regularly sends to show that it is alive. MPI sends the struct as raw bytes.
struct HeartbeatMessage {
  int64_t step = 0;
  /// Increases whenever the rank makes any progress.
  int64_t progress_count = 0;
  /// The CPU time that the rank's main thread has used.
  double cpu_seconds = 0;
  /// Whether the rank is waiting for other ranks, either in MPI or in an all-reduce on its GPU.
  bool waiting = false;
  /// Whether this is the rank's last message, sent at shutdown.
  bool last = false;
  std::array<char, 30> phase{};
  std::array<char, 64> host{};
};

/// This rank's state, for its heartbeats. It must be constructed on the main thread; any thread may use it.
class RankStatus {
 public:
  explicit RankStatus(std::string host);

  /// Sets the current phase and returns the previous one. `phase` must be a string literal.
  const char* enter_phase(const char* phase);
  void set_step(int64_t step) { step_ = step; }
  void set_waiting(bool waiting) { waiting_ = waiting; }
  /// Records whether this rank is stalled with its GPU inside an all-reduce, which counts as waiting.
  void set_in_all_reduce(bool in_all_reduce) { in_all_reduce_ = in_all_reduce; }
  void report_progress() { ++progress_count_; }
  [[nodiscard]] ProgressCallback progress_callback() {
    return [this] { report_progress(); };
  }

  /// Records that the job is being aborted. From then on, the rank must do nothing that looks like success.
  void mark_aborted() { aborted_ = true; }
  /// Blocks for ever if the job is being aborted.
  void block_if_aborted() const;

  [[nodiscard]] const std::string& host() const { return host_; }
  [[nodiscard]] HeartbeatMessage heartbeat() const;

 private:
  std::string host_;
  clockid_t main_thread_clock_{};
  std::atomic<const char*> phase_ = "start";
  std::atomic<int64_t> step_ = 0;
  std::atomic<int64_t> progress_count_ = 0;
  std::atomic<bool> waiting_ = false;
  std::atomic<bool> in_all_reduce_ = false;
  std::atomic<bool> aborted_ = false;
};

}  // namespace dtrain::mpi
