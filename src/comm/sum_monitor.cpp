#include "dtrain/comm/sum_monitor.hpp"

#include <algorithm>
#include <utility>

#include "dtrain/core/error.hpp"

namespace dtrain {

// Many ranks may see one error. Lower ranks report it sooner, and their abort silences the rest.
SumMonitor::SumMonitor(Activity& activity, int rank, Probes probes)
    : activity_(activity), probes_(std::move(probes)), grace_seconds_(2 * (1 + std::min(rank, 3))) {}

std::optional<std::string> SumMonitor::check() {
  const int64_t pulses = activity_.beat().pulses;
  const bool is_stalled = std::exchange(pulses_, pulses) == pulses;
  // A probe may block or throw, so assume that an all-reduce holds the rank up until the GPU says otherwise.
  activity_.set_summing(is_stalled);
  const std::optional<std::string> error = is_stalled ? probes_.unmet_error() : std::nullopt;
  error_seconds_ = error ? error_seconds_ + kInterval : 0;
  if (is_stalled && !error) attempt([&] { activity_.set_summing(probes_.is_summing()); });
  return error_seconds_ > grace_seconds_ ? error : std::nullopt;
}

}  // namespace dtrain
