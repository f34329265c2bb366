#pragma once

#include <optional>
#include <vector>

#include "library.hpp"
#include "watchdog.hpp"

namespace dtrain {

/// The thread that exchanges beats between rank 0 and each other rank, and hands them to the watchdog.
class Heartbeat {
 public:
  /// Collective, and so is its destruction.
  Heartbeat(const Activity& activity, Watchdog& watchdog);
  Heartbeat(const Heartbeat&) = delete;
  Heartbeat& operator=(const Heartbeat&) = delete;
  ~Heartbeat();

  void beat_now();

 private:
  struct Peer {
    int rank = 0;
    Beat sent;
    MPI_Request sending = MPI_REQUEST_NULL;
    Beat heard;
    MPI_Request hearing = MPI_REQUEST_NULL;
  };

  /// Says whether the last beats have passed both ways.
  bool exchange(bool last);
  bool send(Peer& peer, const Beat& beat);
  void listen(Peer& peer);

  const Activity& activity_;
  Watchdog& watchdog_;
  MPI_Comm comm_ = MPI_COMM_NULL;
  std::vector<Peer> peers_;
  std::optional<Ticker> ticker_;
};

}  // namespace dtrain
