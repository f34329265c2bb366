#include "comm/all_reduce_monitor.hpp"

#include <algorithm>
#include <utility>

#include "dtrain/core/error.hpp"

namespace dtrain::comm {

// Many ranks may see one error. Lower ranks report it sooner, and their abort silences the rest.
AllReduceMonitor::AllReduceMonitor(mpi::RankStatus& status, int rank, Probes probes)
    : status_(status), probes_(std::move(probes)), grace_seconds_(2 * (1 + std::min(rank, 3))) {}

std::optional<std::string> AllReduceMonitor::check() {
  const int64_t count = status_.heartbeat().progress_count;
  const bool is_stalled = std::exchange(progress_count_, count) == count;
  // A probe may block or throw, so assume that an all-reduce holds the rank up until the GPU says otherwise.
  status_.set_in_all_reduce(is_stalled);
  const std::optional<std::string> error = is_stalled ? probes_.unseen_error() : std::nullopt;
  error_seconds_ = error ? error_seconds_ + kInterval : 0;
  if (is_stalled && !error) catch_exception([&] { status_.set_in_all_reduce(probes_.is_reducing()); });
  return error_seconds_ > grace_seconds_ ? error : std::nullopt;
}

}  // namespace dtrain::comm
