#pragma once

#include <vector>

#include "dtrain/run/run.hpp"
#include "train/replica.hpp"

namespace dtrain {

/// Throws SharedError that names the odd ranks, unless all bring the same checksum. Collective.
void check_replicas(int64_t checksum, int64_t step, const Group& group);

/// Follows the steps that are skipped for not being finite.
class SkipWatch {
 public:
  SkipWatch(int64_t total_steps, const Group& group);

  /// Takes in the next step's result, and returns the warnings that it calls for. Collective.
  std::vector<Warning> note(const StepResult& result);
  /// Throws SharedError if the run has diverged. All ranks know if it has.
  void check() const;
  /// Whether the last step was skipped.
  [[nodiscard]] bool skipping() const { return in_a_row_ > 0; }

 private:
  [[nodiscard]] Warning blame_lane(const StepResult& result) const;

  const Group& group_;
  int64_t limit_;
  int64_t skipped_ = 0;
  int64_t in_a_row_ = 0;
  bool diverged_ = false;
};

}  // namespace dtrain
