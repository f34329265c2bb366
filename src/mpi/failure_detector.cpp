#include "mpi/failure_detector.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "dtrain/core/text.hpp"
#include "dtrain/core/units.hpp"

namespace dtrain::mpi {
namespace {

/// A silent rank, and a job with no progress, are reported after these fractions of the timeout. The rest of
/// the timeout is left for ending the job, and for the staggered limits of the other ranks.
constexpr double kSilenceFraction = 0.8;
constexpr double kStallFraction = 0.9;
/// The ranks' limits are this far apart, since a launcher takes about two seconds to end all ranks on abort.
constexpr double kMinStaggerSeconds = 2.5;
constexpr double kStaggerFraction = 0.02;
constexpr size_t kMaxNamed = 8;

/// How long `rank` tolerates silence. Lower ranks time out first, so that only one prints the error.
double silence_limit(int rank, double timeout) {
  const double stagger = rank == 0 ? 0 : 1 + std::log2(rank);
  return (kSilenceFraction * timeout) + (stagger * std::max(kMinStaggerSeconds, kStaggerFraction * timeout));
}

}  // namespace

void FailureDetector::receive(int rank, const HeartbeatMessage& beat) {
  RankState& state = ranks_.at(rank);
  if (beat.progress_count != state.beat.progress_count) stalled_seconds_ = discounted_seconds_ = 0;
  state = {.beat = beat, .computing = beat.cpu_seconds > state.beat.cpu_seconds};
}

void FailureDetector::advance_time(double seconds) {
  for (RankState& state : ranks_) state.silent_seconds += state.beat.last ? 0 : seconds;
  // While some rank computes and none waits, allow ten timeouts. A limit remains, since a hang may busy-wait.
  const bool at_work = std::ranges::any_of(ranks_, &RankState::computing) &&
                       std::ranges::none_of(ranks_, [](const RankState& one) { return one.beat.waiting; });
  stalled_seconds_ += seconds;
  discounted_seconds_ += at_work ? 0.9 * seconds : 0;
}

std::optional<std::string> FailureDetector::failure_message(double timeout) const {
  const double limit = silence_limit(rank_, timeout);
  const double longest = std::ranges::max(ranks_, {}, &RankState::silent_seconds).silent_seconds;
  const bool stalled = rank_ == 0 && stalled_seconds_ - discounted_seconds_ >= kStallFraction * timeout;
  if (longest < limit && !stalled) return std::nullopt;
  // Half the limit is enough to be named, since ranks that fail together were not last heard at one instant.
  std::vector<int> silent;
  for (int rank = 0; rank < std::ssize(ranks_); ++rank) {
    if (ranks_[rank].silent_seconds >= limit / 2) silent.push_back(rank);
  }
  return silent.empty() ? stall_message() : silence_message(silent, longest);
}

std::string FailureDetector::describe_ranks(const std::vector<int>& ranks) const {
  std::vector<std::string> names;
  for (size_t i = 0; i < std::min(ranks.size(), kMaxNamed); ++i) {
    const HeartbeatMessage& beat = ranks_[ranks[i]].beat;
    const std::string step = beat.step == 0 ? "" : fmt::format(" of step {}", with_commas(beat.step));
    names.push_back(beat.host[0] == '\0' ? fmt::format("rank {} (never heard from)", ranks[i])
                                         : fmt::format("rank {} on {} (in phase '{}'{})", ranks[i],
                                                       beat.host.data(), beat.phase.data(), step));
  }
  if (ranks.size() > kMaxNamed) names.push_back(fmt::format("and {} more", ranks.size() - kMaxNamed));
  return join(names, ", ");
}

std::string FailureDetector::silence_message(const std::vector<int>& ranks, double seconds) const {
  const bool may_be_this_rank = rank_ != 0 || 2 * ranks.size() > ranks_.size();
  return fmt::format(
      "nothing has been heard for {} from {}: frozen, dead or cut off.{} Check the host and its network, "
      "then resume the run. To wait longer, raise run.timeout.",
      duration_text(seconds), describe_ranks(ranks),
      may_be_this_rank ? fmt::format(" Or it is rank {}, which says this, that is cut off.", rank_) : "");
}

std::string FailureDetector::stall_message() const {
  std::vector<int> stuck;
  for (int rank = 0; rank < std::ssize(ranks_); ++rank) {
    if (!ranks_[rank].beat.waiting) stuck.push_back(rank);
  }
  if (stuck.empty()) {
    return fmt::format(
        "all ranks are alive, but have waited for each other for {}, {} among them. A link between two of "
        "them may be down. Check the network, then resume the run.",
        duration_text(stalled_seconds_), describe_ranks({0}));
  }
  return fmt::format(
      "there has been no progress for {} from {}: alive, but stuck. Check the host's file systems and "
      "devices, then resume the run. If it is only slow, raise run.timeout.",
      duration_text(stalled_seconds_), describe_ranks(stuck));
}

}  // namespace dtrain::mpi
