#pragma once

#include <span>
#include <string>
#include <vector>

#include "dtrain/core/span.hpp"
#include "dtrain/telemetry/trace.hpp"
#include "train/data_loader.hpp"

namespace dtrain {

/// Keeps in memory what this rank's threads do in the first part of a launch.
class Tracer {
 public:
  /// Make it just after a collective: the ranks take that moment for the same one. The group must outlive it.
  Tracer(Span span, int64_t steps_per_epoch, double startup, const Group& group);

  /// `count` is its number within the launch.
  void begin_step(int64_t step, int64_t count);
  /// The main thread's next stretch, which begins where the last one ended.
  void add(Phase phase, double seconds);
  void add(const Loading& loading);

  /// These two are collective.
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
