#include "watchdog.hpp"

#include <algorithm>

namespace dtrain::mpi {
namespace {

constexpr double kBeatsPerTimeout = 30;
constexpr double kMinInterval = 0.02;
constexpr double kMaxInterval = 5;
/// MPI gets at least this long to start or end, whatever the timeout: busy nodes start ranks seconds apart.
constexpr double kMinStartupSeconds = 20;

}  // namespace

Watchdog::Watchdog(const RankStatus& status, double timeout, AbortHandler on_abort)
    : status_(status),
      on_abort_(std::move(on_abort)),
      timeout_(timeout),
      thread_([this] { return tick(); }) {}

void Watchdog::begin_heartbeats(int rank, int size) {
  const std::scoped_lock lock(mutex_);
  rank_ = rank;
  detector_.emplace(rank, size);
}

void Watchdog::end_heartbeats() {
  const std::scoped_lock lock(mutex_);
  detector_.reset();
  seconds_without_heartbeats_ = 0;
}

void Watchdog::receive(int rank, const HeartbeatMessage& beat) {
  const std::scoped_lock lock(mutex_);
  if (detector_) detector_->receive(rank, beat);
}

void Watchdog::set_timeout(double seconds) {
  timeout_ = seconds;
  thread_.wake();
}

double Watchdog::interval() const {
  return std::clamp(timeout_ / kBeatsPerTimeout, kMinInterval, kMaxInterval);
}

double Watchdog::tick() {
  // Cap the elapsed time: a long gap means that this process was suspended, which is not other ranks' fault.
  const double seconds = std::min(since_tick_.lap(), 2 * interval());
  if (const auto failure = check(seconds)) on_abort_(ClusterError("{}", *failure));
  return interval();
}

std::optional<std::string> Watchdog::check(double seconds) {
  const std::scoped_lock lock(mutex_);
  const HeartbeatMessage own = status_.heartbeat();
  if (detector_) {
    detector_->advance_time(seconds);
    if (rank_ == 0) detector_->receive(0, own);
    return detector_->failure_message(timeout_);
  }
  seconds_without_heartbeats_ += seconds;
  if (seconds_without_heartbeats_ < std::max<double>(timeout_, kMinStartupSeconds)) return std::nullopt;
  return fmt::format(
      "on {}, MPI has been in its {} for {}. A rank is missing, frozen or cut off. Check the nodes and the "
      "network; if they are only slow, raise run.timeout.",
      own.host.data(), own.phase.data(), duration_text(seconds_without_heartbeats_));
}

}  // namespace dtrain::mpi
