#include "heartbeat.hpp"

namespace dtrain::mpi {

Heartbeat::Heartbeat(const RankStatus& status, Watchdog& watchdog) : status_(status), watchdog_(watchdog) {
  check_mpi(MPI_Comm_dup(MPI_COMM_WORLD, &comm_));
  int rank = 0;
  int size = 1;
  MPI_Comm_rank(comm_, &rank);
  MPI_Comm_size(comm_, &size);
  peers_.resize(rank == 0 ? size - 1 : 1);
  for (int i = 0; i < std::ssize(peers_); ++i) {
    peers_[i].rank = rank == 0 ? i + 1 : 0;
    start_receive(peers_[i]);
  }
  watchdog_.begin_heartbeats(rank, size);
  thread_.emplace([this] {
    exchange(/*last=*/false);
    return watchdog_.interval();
  });
}

Heartbeat::~Heartbeat() {
  thread_.reset();
  // Exchange final heartbeats, since MPI_Finalize must not be called with a message in flight.
  while (!exchange(/*last=*/true)) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  watchdog_.end_heartbeats();
  MPI_Comm_free(&comm_);
}

void Heartbeat::send_now() {
  if (thread_) thread_->wake();
}

bool Heartbeat::exchange(bool last) {
  HeartbeatMessage beat = status_.heartbeat();
  beat.last = last;
  bool closed = true;
  for (Peer& peer : peers_) {
    // An MPI error is not thrown here: the peer just goes silent, and the watchdog then names it.
    const std::exception_ptr failure = catch_exception([&] {
      closed &= send(peer, beat);
      while (peer.receiving != MPI_REQUEST_NULL && test_request(peer.receiving)) {
        watchdog_.receive(peer.rank, peer.received);
        if (!peer.received.last) start_receive(peer);
      }
      closed &= peer.receiving == MPI_REQUEST_NULL;
    });
    closed &= !failure;
  }
  return closed;
}

bool Heartbeat::send(Peer& peer, const HeartbeatMessage& beat) {
  if (!test_request(peer.sending)) return false;
  if (peer.sent.last) return true;
  peer.sent = beat;
  const auto lock = lock_mpi();
  check_mpi(MPI_Isend(&peer.sent, sizeof(HeartbeatMessage), MPI_BYTE, peer.rank, 0, comm_, &peer.sending));
  return false;
}

void Heartbeat::start_receive(Peer& peer) {
  const auto lock = lock_mpi();
  check_mpi(
      MPI_Irecv(&peer.received, sizeof(HeartbeatMessage), MPI_BYTE, peer.rank, 0, comm_, &peer.receiving));
}

}  // namespace dtrain::mpi
