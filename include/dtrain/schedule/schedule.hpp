#pragma once

#include <string>
#include <vector>

#include "dtrain/schedule/config.hpp"

namespace dtrain::schedule {

/// The learning rate that was tuned at scale.reference_batch, scaled to this run's global batch.
struct LrScaling {
  /// The rule that was applied: "linear", "sqrt" or "none".
  std::string rule;
  /// The global batch divided by the reference batch. The manual calls this ratio k.
  double batch_ratio = 1;
  double peak_lr = 0;
  /// The default for schedule.warmup_from: where warmup starts, as a fraction of `peak_lr`.
  double warmup_from = 0;
  /// Whether `peak_lr` was lowered to scale.max_lr.
  bool capped = false;
};

/// Scales `lr` by scale.rule. If scale.reference_batch is unset, the global batch is the reference.
LrScaling scale_lr(const ScaleConfig& config, double lr, bool is_sgd, int64_t global_batch);

/// Describes the latest change of the global batch, or of wsd's length. A schedule is laid out as if the run
/// had always had its present batch, and the run's step numbers are shifted into it. Checkpoints store these
/// fields by name.
struct BatchChange {
  /// The number of steps taken before the batch changed.
  int64_t step = 0;
  /// What to add to a step number to place it in a schedule whose length is in epochs, or in steps.
  int64_t epochs_shift = 0;
  int64_t steps_shift = 0;
  /// After the change, the learning rate ramps up from `lr` to the schedule's value over `ramp_steps` steps.
  double lr = 0;
  int64_t ramp_steps = 0;
};

/// Gives each step's learning rate. Spans measure data seen, so a larger global batch takes fewer steps.
class Schedule {
 public:
  Schedule(const ScheduleConfig& config, LrScaling scaling, int64_t steps_per_epoch, BatchChange change = {});

  [[nodiscard]] const LrScaling& scaling() const { return scaling_; }
  [[nodiscard]] int64_t steps_per_epoch() const { return steps_per_epoch_; }
  [[nodiscard]] int64_t total_steps() const { return total_ - shift(); }
  [[nodiscard]] int64_t warmup_steps() const { return warmup_; }
  [[nodiscard]] bool ends_in_warmup() const { return warmup_ >= total_; }
  [[nodiscard]] const BatchChange& batch_change() const { return batch_change_; }
  /// If schedule.name is "step", returns the steps after which the learning rate drops.
  [[nodiscard]] std::vector<int64_t> decay_steps() const;
  /// If schedule.name is "wsd", returns the last step before the cooldown.
  [[nodiscard]] std::optional<int64_t> last_stable_step() const;
  /// Returns the learning rate of `step`, which counts from 1.
  [[nodiscard]] double lr(int64_t step) const;
  /// Returns the learning rate of `step` in a short run that goes through the whole schedule in `steps`. Its
  /// warmup keeps its share of the run, or as many of its steps as make up a quarter.
  [[nodiscard]] double compressed_lr(int64_t step, int64_t steps) const;

  /// Returns this schedule shifted to continue a run that took `step` steps under `before`. The new global
  /// batch is `growth` times the old. The run is in `epoch`, which has `steps_left` steps at the new batch.
  [[nodiscard]] Schedule after_batch_change(const Schedule& before, int64_t step, double growth,
                                            int64_t epoch, int64_t steps_left) const;
  /// Returns this schedule for a run that took `step` steps under `before`, which had another length. Under
  /// wsd, a warmup that has ended is not taken up again, and a cooldown is undone gradually.
  [[nodiscard]] Schedule after_length_change(const Schedule& before, int64_t step) const;

 private:
  /// Ramps the learning rate up from `from` after `step`, if the schedule is above that there.
  void ramp_up(int64_t step, double from);
  [[nodiscard]] int64_t cooldown_start() const;
  [[nodiscard]] int64_t shift() const;
  [[nodiscard]] double lr_without_ramp(int64_t step) const;
  [[nodiscard]] int64_t in_steps(const Duration& span) const;
  [[nodiscard]] int64_t choose_warmup() const;
  /// The steps that cover as much data as the warmup does at the reference batch. inverse_sqrt falls from
  /// this point, so that a warmup which was lengthened to its minimum does not lift the whole curve.
  [[nodiscard]] double unfloored_warmup() const;
  [[nodiscard]] double curve(int64_t done) const;

  ScheduleConfig config_;
  LrScaling scaling_;
  int64_t steps_per_epoch_;
  BatchChange batch_change_;
  int64_t total_;
  int64_t warmup_;
  std::vector<int64_t> milestones_;
};

}  // namespace dtrain::schedule
