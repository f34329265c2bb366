#include "dtrain/mpi/activity.hpp"

#include <pthread.h>
#include <unistd.h>

#include <string_view>

namespace dtrain {

Activity::Activity(std::string host) : host_(std::move(host)) {
  pthread_getcpuclockid(pthread_self(), &main_thread_clock_);
}

const char* Activity::enter(const char* phase) {
  pulse();
  return phase_.exchange(phase);
}

void Activity::hold_if_given_up() const {
  while (aborted_) pause();
}

Beat Activity::beat() const {
  timespec used{};
  clock_gettime(main_thread_clock_, &used);
  Beat beat{.step = step_,
            .pulses = progress_count_,
            .cpu_seconds = static_cast<double>(used.tv_sec) + (static_cast<double>(used.tv_nsec) / 1e9),
            .waiting = waiting_ || in_all_reduce_};
  std::string_view(phase_.load()).copy(beat.phase.data(), beat.phase.size() - 1);
  host_.copy(beat.host.data(), beat.host.size() - 1);
  return beat;
}

}  // namespace dtrain
