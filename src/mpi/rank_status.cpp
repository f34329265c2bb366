#include "dtrain/mpi/rank_status.hpp"

#include <pthread.h>
#include <unistd.h>

#include <string_view>

namespace dtrain::mpi {

RankStatus::RankStatus(std::string host) : host_(std::move(host)) {
  pthread_getcpuclockid(pthread_self(), &main_thread_clock_);
}

const char* RankStatus::enter_phase(const char* phase) {
  report_progress();
  return phase_.exchange(phase);
}

void RankStatus::block_if_aborted() const {
  while (aborted_) pause();
}

HeartbeatMessage RankStatus::heartbeat() const {
  timespec used{};
  clock_gettime(main_thread_clock_, &used);
  HeartbeatMessage beat{
      .step = step_,
      .progress_count = progress_count_,
      .cpu_seconds = static_cast<double>(used.tv_sec) + (static_cast<double>(used.tv_nsec) / 1e9),
      .waiting = waiting_ || in_all_reduce_};
  std::string_view(phase_.load()).copy(beat.phase.data(), beat.phase.size() - 1);
  host_.copy(beat.host.data(), beat.host.size() - 1);
  return beat;
}

}  // namespace dtrain::mpi
