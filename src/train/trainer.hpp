#pragma once

#include "train/control.hpp"
#include "train/dry_run.hpp"
#include "train/guards.hpp"
#include "train/logging/reporter.hpp"
#include "train/saver.hpp"
#include "train/timing/phase_timer.hpp"
#include "train/validator.hpp"

namespace dtrain {

/// The training loop of one launch.
class Trainer {
 public:
  /// The objects that the loop drives, which must outlive it.
  struct Parts {
    Feed& loader;
    Replica& replica;
    Control& control;
    /// Null if the run has no validation set.
    Validator* validator;
    Saver& saver;
    Reporter& reporter;
    Accountant& timer;
  };

  Trainer(const Parts& parts, Continuation& state, Execution& execution, const Group& group);

  /// Returns why it ended, once the last checkpoint is on disk. Collective.
  Ending loop();

 private:
  Ending carry_out(Orders orders);
  void report(const Orders& orders);
  void log(double eta);
  void foresee_validation();
  void validate(Orders& orders);
  [[nodiscard]] bool measures_noise(int64_t step) const;
  [[nodiscard]] double seconds_left(const Orders& orders) const;

  Progress& progress_;
  const Plan& plan_;
  Execution& execution_;
  const Group& group_;
  Feed& loader_;
  Replica& replica_;
  Control& control_;
  Validator* validator_;
  Saver& saver_;
  Reporter& reporter_;
  Accountant& timer_;
  SkipWatch skips_;
  PhaseClock& clock_ = timer_.clock();
  /// By `timer_.elapsed()`.
  double next_review_;
  int64_t first_step_ = progress_.position.step;
  Eta eta_;
  /// Of the last step event, which the ETA counts with the next step.
  double logging_seconds_ = 0;
  bool foreseen_ = false;
  std::optional<double> validation_seconds_;
  std::optional<double> quick_seconds_;
  std::optional<double> saving_seconds_;
};

}  // namespace dtrain
