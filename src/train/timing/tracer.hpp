#pragma once

#include <span>
#include <string>

#include "dtrain/core/span.hpp"
#include "dtrain/telemetry/trace.hpp"
#include "train/data_loader.hpp"

namespace dtrain {

/// Records what this rank's threads do in the first part of a launch, for trace.json (log.trace).
class Tracer {
 public:
  /// Construct it just after a collective, which aligns the ranks' clocks. The group must outlive the tracer.
  Tracer(Span span, int64_t steps_per_epoch, double startup, const Group& group);

  /// `count` is the step's number within this launch.
  void begin_step(int64_t step, int64_t count);
  /// Records the main thread's next phase, which begins where the previous one ended.
  void add(Phase phase, double seconds);
  void add(const Loading& loading);

  /// Both methods below are collective: all ranks must call them.
  [[nodiscard]] bool all_are_full() const { return !group_.first_where(!full_); }
  void write(const fs::path& path, std::span<const std::string> hosts) const;

 private:
  const Group& group_;
  Span span_;
  int64_t steps_per_epoch_;
  double startup_;
  Stopwatch since_;
  double now_ = 0;
  int64_t step_ = 0;
  bool full_ = false;
  std::vector<Stretch> stretches_;
};

}  // namespace dtrain
