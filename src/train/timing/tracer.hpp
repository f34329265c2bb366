#pragma once

#include <cmath>
#include <cstring>

#include "dtrain/core/duration.hpp"
#include "dtrain/telemetry/trace.hpp"
#include "train/data_loader.hpp"

namespace dtrain::train {

/// Records what this rank's threads do in the first part of a launch, for trace.json (log.trace).
class Tracer {
 public:
  /// Construct it just after a collective, which aligns the ranks' clocks. The group must outlive the tracer.
  Tracer(Duration duration, int64_t steps_per_epoch, double startup, const mpi::Group& group)
      : group_(group), duration_(duration), steps_per_epoch_(steps_per_epoch), startup_(startup) {}

  /// `count` is the step's number within this launch.
  void begin_step(int64_t step, int64_t count) {
    // The limit is on the events of all ranks together, and keeps trace.json to about 100 MB.
    constexpr int64_t kMaxEvents = 1'000'000;
    step_ = step;
    full_ |= duration_.is_time() ? since_.seconds() > duration_.amount
                                 : count > duration_.in_steps(steps_per_epoch_);
    full_ |= std::ssize(events_) * group_.size() >= kMaxEvents;
  }

  /// Records the main thread's next phase, which begins where the previous one ended.
  void add(telemetry::Phase phase, double seconds) {
    if (!full_) events_.push_back({.begin = now_, .end = now_ + seconds, .step = step_, .phase = phase});
    now_ += seconds;
  }

  void add(const BatchTiming& loading) {
    if (full_) return;
    const double begin = loading.since_start.started_after(since_);
    events_.push_back(
        {.begin = begin, .end = begin + loading.stats.seconds, .step = step_, .thread = loading.thread + 1});
  }

  /// Collective: all ranks must call it.
  [[nodiscard]] bool all_are_full() const { return !group_.first_rank_where(!full_); }

  /// Sends every rank's events to rank 0, which writes the file. Collective.
  void write(const fs::path& path, std::span<const std::string> hosts) const {
    const double origin =
        -static_cast<double>(group_.all_reduce_max(std::llround(std::ceil(startup_ * 1e3)))) / 1e3;
    std::string local(events_.size() * sizeof(telemetry::TraceEvent), '\0');
    std::memcpy(local.data(), events_.data(), local.size());
    std::optional<telemetry::TraceWriter> writer;
    group_.run_on_root([&] { writer.emplace(path, origin); });
    for (int rank = 0; rank < group_.size(); ++rank) {
      const std::string bytes = group_.send_to_root(local, rank);
      group_.run_on_root([&] {
        std::vector<telemetry::TraceEvent> events(bytes.size() / sizeof(telemetry::TraceEvent));
        std::memcpy(events.data(), bytes.data(), bytes.size());
        if (writer) writer->add_rank(rank, hosts[rank], events);
      });
    }
    group_.run_on_root([&] {
      if (writer) writer->finish();
    });
  }

 private:
  const mpi::Group& group_;
  Duration duration_;
  int64_t steps_per_epoch_;
  double startup_;
  Stopwatch since_;
  double now_ = 0;
  int64_t step_ = 0;
  bool full_ = false;
  std::vector<telemetry::TraceEvent> events_{{.begin = -startup_, .phase = telemetry::Phase::startup}};
};

}  // namespace dtrain::train
