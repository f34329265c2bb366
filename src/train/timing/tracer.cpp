#include "train/timing/tracer.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace dtrain {
namespace {

/// The limit on the events of all ranks together, which keeps trace.json to about 100 MB.
constexpr int64_t kMaxTraceEvents = 1'000'000;

}  // namespace

Tracer::Tracer(Span span, int64_t steps_per_epoch, double startup, const Group& group)
    : group_(group),
      span_(span),
      steps_per_epoch_(steps_per_epoch),
      startup_(startup),
      stretches_{{.begin = -startup, .phase = Phase::startup}} {}

void Tracer::begin_step(int64_t step, int64_t count) {
  step_ = step;
  full_ |= span_.is_time() ? since_.seconds() > span_.amount : count > span_.in_steps(steps_per_epoch_);
  full_ |= std::ssize(stretches_) * group_.size() >= kMaxTraceEvents;
}

void Tracer::add(Phase phase, double seconds) {
  if (!full_) stretches_.push_back({.begin = now_, .end = now_ + seconds, .step = step_, .phase = phase});
  now_ += seconds;
}

void Tracer::add(const Loading& loading) {
  if (full_) return;
  const double begin = loading.begun.started_after(since_);
  stretches_.push_back(
      {.begin = begin, .end = begin + loading.load.seconds, .step = step_, .thread = loading.thread + 1});
}

void Tracer::write(const fs::path& path, std::span<const std::string> hosts) const {
  const double origin = -static_cast<double>(group_.max(std::llround(std::ceil(startup_ * 1e3)))) / 1e3;
  std::string local(stretches_.size() * sizeof(Stretch), '\0');
  std::memcpy(local.data(), stretches_.data(), local.size());
  std::optional<TraceWriter> writer;
  group_.on_root([&] { writer.emplace(path, origin); });
  for (int rank = 0; rank < group_.size(); ++rank) {
    const std::string bytes = group_.send_to_root(local, rank);
    group_.on_root([&] {
      std::vector<Stretch> events(bytes.size() / sizeof(Stretch));
      std::memcpy(events.data(), bytes.data(), bytes.size());
      if (writer) writer->add_rank(rank, hosts[rank], events);
    });
  }
  group_.on_root([&] {
    if (writer) writer->finish();
  });
}

}  // namespace dtrain
