#pragma once

#include <optional>
#include <string>
#include <vector>

#include "dtrain/mpi/rank_status.hpp"

namespace dtrain::mpi {

/// Decides from heartbeats whether the job has hung, and which ranks are at fault. Rank 0 monitors all ranks,
/// and every other rank monitors rank 0. The class is pure logic: it has no clock, thread or MPI call.
class FailureDetector {
 public:
  FailureDetector(int rank, int size) : rank_(rank), ranks_(rank == 0 ? size : 1) {}

  /// Records a heartbeat from `rank`. Rank 0 must also be given its own heartbeats.
  void receive(int rank, const HeartbeatMessage& beat);
  void advance_time(double seconds);
  /// The error message for the user if the job must now be aborted, or nullopt while all is well.
  [[nodiscard]] std::optional<std::string> failure_message(double timeout) const;

 private:
  struct RankState {
    HeartbeatMessage beat;
    double silent_seconds = 0;
    /// Whether the rank's main thread used CPU time between its last two heartbeats.
    bool computing = false;
  };

  [[nodiscard]] std::string describe_ranks(const std::vector<int>& ranks) const;
  [[nodiscard]] std::string silence_message(const std::vector<int>& ranks, double seconds) const;
  [[nodiscard]] std::string stall_message() const;

  int rank_;
  std::vector<RankState> ranks_;
  /// The time since any rank last made progress.
  double stalled_seconds_ = 0;
  /// The part of `stalled_seconds_` that does not count towards the timeout, since ranks were computing.
  double discounted_seconds_ = 0;
};

}  // namespace dtrain::mpi
