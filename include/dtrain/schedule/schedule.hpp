#pragma once

#include <string>
#include <vector>

#include "dtrain/schedule/config.hpp"

namespace dtrain {

/// A recipe's rate, carried over to this run's global batch.
struct Scaling {
  /// "linear", "sqrt" or "none".
  std::string rule;
  /// The global batch over the reference batch.
  double k = 1;
  double peak_lr = 0;
  /// Where warmup starts unless the config says, as a fraction of the peak.
  double warmup_from = 0;
};

/// Without a reference in `config`, the global batch is its own.
Scaling scale_rate(const ScaleConfig& config, double lr, bool is_sgd, int64_t global_batch);

/// The rate of every step. Its spans are amounts of data, so a larger global batch takes fewer steps.
class Schedule {
 public:
  Schedule(const ScheduleConfig& config, Scaling scaling, int64_t steps_per_epoch);

  [[nodiscard]] const Scaling& scaling() const { return scaling_; }
  [[nodiscard]] int64_t steps_per_epoch() const { return steps_per_epoch_; }
  [[nodiscard]] int64_t total_steps() const { return total_; }
  [[nodiscard]] int64_t warmup_steps() const { return warmup_; }
  /// Steps count from 1.
  [[nodiscard]] double lr(int64_t step) const;

 private:
  [[nodiscard]] int64_t in_steps(const Span& span) const;
  [[nodiscard]] int64_t choose_warmup() const;
  [[nodiscard]] double curve(int64_t done) const;

  ScheduleConfig config_;
  Scaling scaling_;
  int64_t steps_per_epoch_;
  int64_t total_;
  int64_t warmup_;
  std::vector<int64_t> milestones_;
};

}  // namespace dtrain
