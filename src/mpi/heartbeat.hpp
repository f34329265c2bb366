#pragma once

#include <optional>
#include <vector>

#include "library.hpp"
#include "watchdog.hpp"

namespace dtrain::mpi {

/// The thread that exchanges heartbeats between rank 0 and each other rank, and passes them to the watchdog.
class Heartbeat {
 public:
  /// Collective: all ranks must construct it, and all must destroy it.
  Heartbeat(const RankStatus& status, Watchdog& watchdog);
  ~Heartbeat();

  void send_now();

 private:
  struct Peer {
    int rank = 0;
    HeartbeatMessage sent;
    MPI_Request sending = MPI_REQUEST_NULL;
    HeartbeatMessage received;
    MPI_Request receiving = MPI_REQUEST_NULL;
  };

  /// Sends and receives heartbeats. Returns whether the final ones have passed both ways with every peer.
  bool exchange(bool last);
  bool send(Peer& peer, const HeartbeatMessage& beat);
  void start_receive(Peer& peer);

  const RankStatus& status_;
  Watchdog& watchdog_;
  MPI_Comm comm_ = MPI_COMM_NULL;
  std::vector<Peer> peers_;
  std::optional<PeriodicThread> thread_;
};

}  // namespace dtrain::mpi
